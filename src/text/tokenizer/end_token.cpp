#include "text/tokenizer/end_token.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/tokenizer/bpe_rules.hpp"
#include "text/tokenizer/listed_tokens.hpp"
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
bool has_other_role(std::string_view spelling) {
  const auto holds = [&](const char* word) { return contains(folded(spelling), word); };
  return std::ranges::any_of(std::array{"<s>", "bos", "sos", "start", "begin", "pad", "unk", "mask", "cls"},
                             holds);
}

bool could_be_end(const Tokenizer& tokenizer, int32_t id) {
  return tokenizer.is_added(id) && !has_other_role(tokenizer.decode({&id, 1}));
}

// What the config classes of `transformers` and the usual base models have, so it says nothing.
bool is_default_end_id(int64_t id) { return id <= 2 || id == 50256; }

std::optional<int32_t> guess_end(const BpeRules& rules, const std::vector<int64_t>& hints) {
  std::vector<int32_t> hinted;
  for (const int64_t id : hints) {
    if (id >= 0 && id < rules.vocab_size()) hinted.push_back(static_cast<int32_t>(id));
  }
  std::vector<int32_t> usual;
  for (const char* spelling : kUsualEnds) {
    if (const std::optional<int32_t> id = rules.id_of(spelling)) usual.push_back(*id);
  }
  for (const int32_t id : hinted) {
    if (std::ranges::find(usual, id) != usual.end() || (could_be_end(rules, id) && !is_default_end_id(id)))
      return id;
  }
  if (!usual.empty()) return usual.front();
  for (const int32_t id : hinted) {
    if (could_be_end(rules, id) || !is_default_end_id(id)) return id;
  }
  std::vector<int32_t> markers;
  for (int32_t id = 0; id < rules.vocab_size(); ++id) {
    if (could_be_end(rules, id)) markers.push_back(id);
  }
  return markers.size() == 1 ? std::optional(markers.front()) : std::nullopt;
}

// `sources` are the contents of files, in the order in which they count.
std::optional<int32_t> named_end(const BpeRules& rules, const std::vector<Json>& sources) {
  for (const Json& source : sources) {
    const Json token = source["eos_token"];
    if (token.is_null()) continue;
    if (const std::optional<int32_t> id = rules.id_of(token_content(token))) return id;
    refuse("{} is \"{}\", which is not a token of the {} beside it", token.where(), token_content(token),
           kRulesFile);
  }
  const int64_t id = sources.front().get_int(kEndIdKey, -1);
  if (id < 0 || id >= rules.vocab_size()) return std::nullopt;
  return static_cast<int32_t>(id);
}

Json with_end(Json config, const BpeRules& rules, int32_t id) {
  const std::optional<std::string> content = rules.added_content(id);
  return content ? config.set("eos_token", *content) : config.set(kEndIdKey, id);
}

}  // namespace

std::optional<int32_t> settle_end_token(const BpeRules& rules, const std::vector<int64_t>& hints,
                                        const fs::path& folder, TokenizerFiles& files) {
  const Json config = parse_tokenizer_file(files, kTokenizerConfigFile, folder);
  std::optional<int32_t> end = named_end(
      rules, {token_settings(files, folder), parse_tokenizer_file(files, kSpecialTokensFile, folder)});
  if (!end) end = guess_end(rules, hints);
  const bool is_recorded = config.has("eos_token") ? rules.id_of(token_content(config["eos_token"])) == end
                                                   : config.get_int(kEndIdKey, -1) == end;
  // With no end token the revision changes nothing, but shows that the first rules may have found one.
  if (!is_recorded) revise_file(files, kTokenizerConfigFile, end ? with_end(config, rules, *end) : config);
  return end;
}

std::optional<int32_t> settle_first_end_token(const BpeRules& rules, const std::vector<int64_t>& hints,
                                              const fs::path& folder, TokenizerFiles& files) {
  const Json config = parse_tokenizer_file(files, kTokenizerConfigFile, folder);
  if (const std::optional<int32_t> end =
          named_end(rules, {config, parse_tokenizer_file(files, kSpecialTokensFile, folder)})) {
    return end;
  }
  const auto hint =
      std::ranges::find_if(hints, [&](int64_t id) { return id >= 0 && id < rules.vocab_size(); });
  if (hint == hints.end()) return std::nullopt;
  const auto end = static_cast<int32_t>(*hint);
  files[kTokenizerConfigFile] = with_end(config, rules, end).dump(2) + "\n";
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
  return token == tokenizer.end_token() || could_be_end(tokenizer, token);
}

}  // namespace weft::text
