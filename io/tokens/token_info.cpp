#include "io/tokens/token_info.hpp"

#include "base/error.hpp"
#include "base/json.hpp"

namespace weft::io {
namespace {

constexpr int64_t kInfoVersion = 1;
constexpr int64_t kInfoLimitBytes = 16 << 20;

int32_t info_id(const Json& value) {
  const int64_t id = value.as_int();
  if (id < 0 || id > INT32_MAX) refuse("{} is {}; it must be from 0 to {}", value.where(), id, INT32_MAX);
  return static_cast<int32_t>(id);
}

}  // namespace

std::string format_token_info(const TokenFileInfo& info) {
  Json json = Json::object();
  json.set("format_version", kInfoVersion).set("tokenizer", info.tokenizer);
  json.set("tokenizer_name", info.tokenizer_name).set("vocab_size", info.vocab_size);
  json.set("vocabulary", info.vocabulary).set("conversations", info.conversations);
  if (info.end_of_turn) json.set("end_of_turn", *info.end_of_turn);
  if (info.conversations) json.set("chat_template", info.chat_template);
  return json.dump(2) + "\n";
}

std::optional<TokenFileInfo> read_token_info(const fs::path& path) {
  if (!is_file(path)) return {};
  const std::string text = read_text(path, kInfoLimitBytes);
  if (text.find("\"format_version\"") == std::string::npos) return {};
  const Json json = Json::parse(text, path.string());
  if (const int64_t version = json.get_int("format_version"); version != kInfoVersion) {
    refuse("{} has format version {}, and this weft reads version {}; upgrade weft, or tokenize again",
           path.string(), version, kInfoVersion);
  }
  TokenFileInfo info{.tokenizer = json.get_string("tokenizer"),
                     .tokenizer_name = json.get_string("tokenizer_name", ""),
                     .vocab_size = json.has("vocab_size") ? info_id(json["vocab_size"]) : 0,
                     .vocabulary = json.get_string("vocabulary", ""),
                     .conversations = json.get_bool("conversations", false),
                     .chat_template = json.get_string("chat_template", "")};
  if (json.has("end_of_turn")) info.end_of_turn = info_id(json["end_of_turn"]);
  return info;
}

}  // namespace weft::io
