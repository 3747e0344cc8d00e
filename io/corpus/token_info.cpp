#include "io/corpus/token_info.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "io/digest.hpp"
#include "io/files.hpp"
#include "io/json.hpp"

namespace weft {
namespace {

constexpr int64_t kInfoVersion = 1;
constexpr int64_t kInfoLimitBytes = 16 << 20;

// Hashes each id's spelling. Encoding the spellings too, with some awkward text, brings in the merges and the
// rules that cut text. Only ASCII is encoded, since other spellings may be parts of characters.
std::string hash_vocabulary(const Tokenizer& tokenizer, int64_t vocab_size) {
  Digest digest;
  std::string text = "It's  1234567 CAFÉS, naïve; 漢字 🙂\r\n\n\t(x+=1)";
  for (int32_t id = 0; id < vocab_size; ++id) {
    const std::string spelling = tokenizer.decode(std::array{id});
    digest.add(fmt::format("{}:", spelling.size())).add(spelling);
    if (std::ranges::all_of(spelling, [](unsigned char byte) { return byte < 0x80; })) {
      text.append("\n").append(spelling);
    }
  }
  const std::vector<int32_t> ids = tokenizer.encode_bare(text);
  return digest.add({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int32_t)}).hex();
}

int32_t info_id(const Json& value) {
  const int64_t id = value.as_int();
  if (id < 0 || id > INT32_MAX) refuse("{} is {}; it must be from 0 to {}", value.where(), id, INT32_MAX);
  return static_cast<int32_t>(id);
}

}  // namespace

TokenFileInfo token_info_for(const Tokenizer& tokenizer, std::string tokenizer_name) {
  return {.tokenizer = tokenizer.fingerprint(),
          .tokenizer_name = std::move(tokenizer_name),
          .vocab_size = tokenizer.vocab_size(),
          .vocabulary = hash_vocabulary(tokenizer, tokenizer.vocab_size())};
}

std::string format_token_info(const TokenFileInfo& info) {
  Json json = Json::object();
  json.set("format_version", kInfoVersion).set("tokenizer", info.tokenizer);
  json.set("tokenizer_name", info.tokenizer_name).set("vocab_size", info.vocab_size);
  json.set("vocabulary", info.vocabulary).set("conversations", info.conversations);
  if (info.end_of_turn) json.set("end_of_turn", *info.end_of_turn);
  if (info.conversations) json.set("chat_template", info.chat_template);
  return json.dump(2) + "\n";
}

std::optional<TokenFileInfo> read_token_info(const std::filesystem::path& path) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return {};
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

TokenizerFit fit_of(const TokenFileInfo& info, const Tokenizer& tokenizer) {
  if (info.tokenizer == tokenizer.fingerprint()) return TokenizerFit::fits;
  const Tokenizer& first = tokenizer.first_rules();
  if (info.tokenizer == first.fingerprint()) return TokenizerFit::first_rules;
  const auto spells_alike = [&](const Tokenizer& other) {
    return info.vocab_size <= other.vocab_size() &&
           info.vocabulary == hash_vocabulary(other, info.vocab_size);
  };
  if (spells_alike(tokenizer)) return TokenizerFit::fits;
  return &first != &tokenizer && spells_alike(first) ? TokenizerFit::first_rules : TokenizerFit::other;
}

}  // namespace weft
