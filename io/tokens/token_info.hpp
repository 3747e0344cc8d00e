// PREFIX.info, a JSON object in which a token file records what made it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "io/files.hpp"

namespace weft::io {

struct TokenFileInfo {
  std::string tokenizer{};       // Its fingerprint.
  std::string tokenizer_name{};  // For people.
  int64_t vocab_size = 0;
  std::string vocabulary{};  // A hash of what the ids below vocab_size mean.
  bool conversations = false;
  std::optional<int32_t> end_of_turn{};
  std::string chat_template{};
};

std::string format_token_info(const TokenFileInfo& info);
// `path` is PREFIX.info. Nothing if it is absent, or is some other program's file.
std::optional<TokenFileInfo> read_token_info(const fs::path& path);

}  // namespace weft::io
