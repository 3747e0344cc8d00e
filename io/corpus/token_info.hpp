// PREFIX.info, a JSON object in which a token file records what made it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "io/tokenizer/tokenizer.hpp"

namespace weft {

struct TokenFileInfo {
  std::string tokenizer{};       // Its fingerprint.
  std::string tokenizer_name{};  // For people.
  int64_t vocab_size = 0;
  std::string vocabulary{};  // A hash of what the ids below vocab_size mean.
  bool conversations = false;
  std::optional<int32_t> end_of_turn{};
  std::string chat_template{};
};

// Fills the fields that are about the tokenizer.
TokenFileInfo token_info_for(const Tokenizer& tokenizer, std::string tokenizer_name);
std::string format_token_info(const TokenFileInfo& info);
// `path` is PREFIX.info. Nothing if it is absent, or is some other program's file.
std::optional<TokenFileInfo> read_token_info(const std::filesystem::path& path);

enum class TokenizerFit : uint8_t {
  // It spells the file's ids and cuts text as the recorded one did. Its end token, its post-processor, the
  // layout of its files and tokens added after the recorded ones do not count.
  fits,
  // Release e96c9fd made the file with the same tokenizer, which now gives other ids for some texts.
  first_rules,
  other,
};
TokenizerFit fit_of(const TokenFileInfo& info, const Tokenizer& tokenizer);

}  // namespace weft
