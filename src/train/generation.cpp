#include "train/generation.hpp"

#include <algorithm>
#include <cmath>

#include "core/job.hpp"
#include "train/session.hpp"

namespace weft {
namespace {

// The Gumbel-max trick: with that noise, the largest value is a draw from the softmax.
int32_t sample(const std::vector<float>& logits, double temperature, uint64_t key) {
  int32_t best = 0;
  double best_value = -HUGE_VAL;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (std::isnan(logits[id])) fail("the model's output is not a number; its weights may have diverged");
    const double uniform = (random_word(key, id) + 0.5) * 0x1p-32;
    const double value = logits[id] - temperature * std::log(-std::log(uniform));
    if (value > best_value) {
      best = id;
      best_value = value;
    }
  }
  return best;
}

std::vector<float> next_logits(Decoder& decoder, std::span<const int32_t> ids) {
  const Window window{.ids = {ids.begin(), ids.end()},
                      .targets = std::vector<int32_t>(ids.size(), kNotScored)};
  const Tensor on_device = decoder.evaluate({.logits_from = std::ssize(ids) - 1}, {{window}}).front();
  std::vector<float> logits(on_device.cols);
  decoder.device().download(on_device, logits.data());
  return logits;
}

}  // namespace

void generate(Device& device, const ModelSource& model, std::string_view prompt, const Sampling& sampling,
              const std::function<void(std::string_view)>& emit) {
  const std::shared_ptr<const Tokenizer> tokenizer = model.tokenizer();
  if (!tokenizer) refuse("{} has no tokenizer.json; name one with --tokenizer", model.path().string());
  const DecoderConfig& config = model.config();
  std::vector<int32_t> end_tokens = config.end_tokens;
  if (tokenizer->end_token()) end_tokens.insert(end_tokens.begin(), *tokenizer->end_token());

  std::vector<int32_t> ids = tokenizer->encode(prompt, "the prompt");
  // In training, what comes before a document is the end of the last one.
  if (ids.empty() && !end_tokens.empty()) ids.push_back(end_tokens.front());
  if (ids.empty()) refuse("the prompt is empty; give some text with --prompt");
  if (const int32_t largest = *std::max_element(ids.begin(), ids.end()); largest >= config.vocab_size) {
    refuse("the prompt has the id {}, but the model has only {} ids; use the model's own tokenizer", largest,
           config.vocab_size);
  }

  const int64_t context = std::min(config.max_positions, std::ssize(ids) + sampling.max_tokens);
  const std::unique_ptr<Job> alone = make_solo_job();
  Session session({*alone, device}, {.store = {.trains = false}, .decoder = {.seq_len = context}}, model, 0);
  for (int64_t made = 0; made < sampling.max_tokens; ++made) {
    const auto seen = std::span(ids).last(std::min(context, std::ssize(ids)));
    const int32_t id =
        sample(next_logits(session.decoder(), seen), sampling.temperature, subkey(sampling.seed, made));
    if (std::find(end_tokens.begin(), end_tokens.end(), id) != end_tokens.end()) return;
    ids.push_back(id);
    emit(tokenizer->decode({&id, 1}));
  }
}

}  // namespace weft
