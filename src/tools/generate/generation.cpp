#include "tools/generate/generation.hpp"

#include <algorithm>

#include "hf/served_files.hpp"
#include "job/job.hpp"
#include "run/session.hpp"
#include "text/chat/chat_encoder.hpp"
#include "tools/generate/whole_characters.hpp"

namespace weft::tools {
namespace {

// A long prompt goes through in parts, which bounds the activations.
constexpr int64_t kPromptPartTokens = 1024;

const text::Tokenizer& needed_tokenizer(const hf::ModelSource& model) {
  if (!model.tokenizer())
    refuse("{} has no tokenizer.json; name one with --tokenizer", model.path().string());
  return *model.tokenizer();
}

// The logits after `ids`, of which the cache holds the first few.
std::vector<float> next_logits(model::Decoder& decoder, model::KvCache& cache, std::span<const int32_t> ids) {
  Tensor on_device;
  while (cache.tokens() < std::ssize(ids)) {
    const int64_t count = std::min(kPromptPartTokens, std::ssize(ids) - cache.tokens());
    on_device = decoder.extend(cache, ids.subspan(cache.tokens(), count));
  }
  std::vector<float> logits(on_device.cols);
  decoder.device().download(on_device, logits.data());
  return logits;
}

}  // namespace

Prompt text_prompt(const hf::ModelSource& model, std::string_view text) {
  Prompt prompt{.ids = needed_tokenizer(model).encode(text, "the prompt"),
                .stop_tokens = hf::stop_tokens(model),
                .begins_text = text.empty()};
  // In training, what comes before a document is the end of the last one.
  if (prompt.ids.empty() && !prompt.stop_tokens.empty()) prompt.ids.push_back(prompt.stop_tokens.front());
  return prompt;
}

Prompt chat_prompt(const hf::ModelSource& model, const Json& messages, std::string_view template_setting) {
  const text::ChatEncoder chat(needed_tokenizer(model), template_setting);
  if (chat.template_text().empty()) {
    refuse("{} has no chat template; leave out --chat, or pick one with --chat-template",
           model.path().string());
  }
  Prompt prompt{
      .ids = chat.encode_prompt(messages), .stop_tokens = hf::stop_tokens(model), .begins_text = true};
  if (const std::optional<int32_t> end = chat.end_of_turn()) prompt.stop_tokens.push_back(*end);
  return prompt;
}

void generate_ids(Device& device, const hf::ModelSource& model, const Prompt& prompt,
                  const Sampling& sampling, const std::function<void(int32_t)>& take) {
  const model::DecoderConfig& config = model.config();
  std::vector<int32_t> ids = prompt.ids;
  if (ids.empty()) refuse("the prompt is empty; give some text with --prompt");
  if (const int32_t largest = *std::max_element(ids.begin(), ids.end()); largest >= config.vocab_size) {
    refuse("the prompt has the id {}, but the model has only {} ids; use the model's own tokenizer", largest,
           config.vocab_size);
  }

  const int64_t context = std::min(config.max_positions, std::ssize(ids) + sampling.max_tokens);
  const std::unique_ptr<job::Job> alone = job::make_solo_job();
  run::Session session({*alone, device}, {.store = {.trains = false}, .decoder = {.seq_len = context}},
                       model);
  model::KvCache cache(device, config.layers(), context);
  const std::vector<int32_t>& stops = prompt.stop_tokens;
  for (int64_t made = 0; made < sampling.max_tokens; ++made) {
    // Once the window slides, every token has a new position, and so new keys and values.
    if (std::ssize(ids) > context) cache.clear();
    const auto seen = std::span(ids).last(std::min(context, std::ssize(ids)));
    const int32_t id = sample_token(next_logits(session.decoder(), cache, seen), sampling, made);
    if (std::find(stops.begin(), stops.end(), id) != stops.end()) return;
    ids.push_back(id);
    take(id);
  }
}

void generate(Device& device, const hf::ModelSource& model, const Prompt& prompt, const Sampling& sampling,
              const std::function<void(std::string_view)>& emit) {
  const text::Tokenizer& tokenizer = needed_tokenizer(model);
  WholeCharacters characters;
  bool at_start = prompt.begins_text;
  generate_ids(device, model, prompt, sampling, [&](int32_t id) {
    emit(characters.add(at_start ? tokenizer.decode_start({&id, 1}) : tokenizer.decode({&id, 1})));
    at_start = false;
  });
  emit(characters.finish());
}

}  // namespace weft::tools
