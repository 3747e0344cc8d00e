#include "text/tokenizer/end_token.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "text/tokenizer/listed_tokens.hpp"
#include "text/tokenizer/text_pipeline.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace weft::text {
namespace {

// Our own key in tokenizer_config.json. Naming an ordinary token `eos_token` would make `transformers` split
// text at it.
constexpr const char* kEndIdKey = "weft_end_token_id";
constexpr std::array kUsualEnds{"<|endoftext|>", "<|end_of_text|>", "</s>",      "<eos>",
                                "<EOS>",         "[EOS]",           "<|eos|>",   "<｜end▁of▁sentence｜>",
                                "<|end|>",       "<|im_end|>",      "<|eot_id|>"};

// Such as <s>, [PAD] or <|im_start|>.
bool has_other_role(std::string spelling) {
  std::ranges::transform(spelling, spelling.begin(), [](unsigned char byte) { return std::tolower(byte); });
  const auto holds = [&](const char* word) { return spelling.find(word) != std::string::npos; };
  return std::ranges::any_of(std::array{"<s>", "bos", "sos", "start", "begin", "pad", "unk", "mask", "cls"},
                             holds);
}

// What the config classes of `transformers` and the usual base models have, so it says nothing.
bool is_default_end_id(int64_t id) { return id <= 2 || id == 50256; }

std::optional<int32_t> guess_end(const TextPipeline& pipeline, const std::vector<int64_t>& hints) {
  const auto is_marker = [&](int32_t id) {
    return pipeline.is_added(id) && !has_other_role(pipeline.decode({&id, 1}, false));
  };
  std::vector<int32_t> hinted;
  for (const int64_t id : hints) {
    if (id >= 0 && id < pipeline.vocab_size()) hinted.push_back(static_cast<int32_t>(id));
  }
  std::vector<int32_t> usual;
  for (const char* spelling : kUsualEnds) {
    if (const std::optional<int32_t> id = pipeline.find(spelling)) usual.push_back(*id);
  }
  for (const int32_t id : hinted) {
    if (std::ranges::find(usual, id) != usual.end() || (is_marker(id) && !is_default_end_id(id))) return id;
  }
  if (!usual.empty()) return usual.front();
  for (const int32_t id : hinted) {
    if (is_marker(id) || !is_default_end_id(id)) return id;
  }
  std::vector<int32_t> markers;
  for (int32_t id = 0; id < pipeline.vocab_size(); ++id) {
    if (is_marker(id)) markers.push_back(id);
  }
  return markers.size() == 1 ? std::optional(markers.front()) : std::nullopt;
}

// `sources` are the contents of files, in the order in which they count.
std::optional<int32_t> named_end(const TextPipeline& pipeline, const std::vector<Json>& sources) {
  for (const Json& source : sources) {
    const Json token = source["eos_token"];
    if (token.is_null()) continue;
    if (const std::optional<int32_t> id = pipeline.find(token_content(token))) return id;
    refuse("{} is \"{}\", which is not a token of the {} beside it", token.where(), token_content(token),
           kRulesFile);
  }
  const int64_t id = sources.front().get_int(kEndIdKey, -1);
  if (id < 0 || id >= pipeline.vocab_size()) return std::nullopt;
  return static_cast<int32_t>(id);
}

Json with_end(Json config, const TextPipeline& pipeline, int32_t id) {
  const std::optional<std::string> content = pipeline.added_content(id);
  return content ? config.set("eos_token", *content) : config.set(kEndIdKey, id);
}

}  // namespace

std::optional<int32_t> settle_end_token(const TextPipeline& pipeline, const std::vector<int64_t>& hints,
                                        const std::filesystem::path& folder, TokenizerFiles& files) {
  const Json config = parse_tokenizer_file(files, kTokenizerConfigFile, folder);
  std::optional<int32_t> end = named_end(
      pipeline, {token_settings(files, folder), parse_tokenizer_file(files, kSpecialTokensFile, folder)});
  if (!end) end = guess_end(pipeline, hints);
  const bool is_recorded = config.has("eos_token") ? pipeline.find(token_content(config["eos_token"])) == end
                                                   : config.get_int(kEndIdKey, -1) == end;
  // With no end token the revision changes nothing, but shows that the first rules may have found one.
  if (!is_recorded) revise_file(files, kTokenizerConfigFile, end ? with_end(config, pipeline, *end) : config);
  return end;
}

std::optional<int32_t> settle_first_end_token(const TextPipeline& pipeline, const std::vector<int64_t>& hints,
                                              const std::filesystem::path& folder, TokenizerFiles& files) {
  const Json config = parse_tokenizer_file(files, kTokenizerConfigFile, folder);
  if (const std::optional<int32_t> end =
          named_end(pipeline, {config, parse_tokenizer_file(files, kSpecialTokensFile, folder)})) {
    return end;
  }
  const auto hint =
      std::ranges::find_if(hints, [&](int64_t id) { return id >= 0 && id < pipeline.vocab_size(); });
  if (hint == hints.end()) return std::nullopt;
  const auto end = static_cast<int32_t>(*hint);
  files[kTokenizerConfigFile] = with_end(config, pipeline, end).dump(2) + "\n";
  return end;
}

std::vector<int64_t> listed_end_ids(const Json& settings) {
  const Json ends = settings["eos_token_id"];
  if (ends.is_number()) return {ends.as_int()};
  std::vector<int64_t> ids;
  for (const Json& id : ends.items()) ids.push_back(id.as_int());
  return ids;
}

bool may_end_text(const Tokenizer& tokenizer, int64_t id) {
  if (id < 0 || id >= tokenizer.vocab_size()) return false;
  const auto token = static_cast<int32_t>(id);
  return token == tokenizer.end_token() ||
         (tokenizer.is_added(token) && !has_other_role(tokenizer.decode({&token, 1})));
}

}  // namespace weft::text
