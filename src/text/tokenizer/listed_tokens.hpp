// The tokens that the files beside tokenizer.json list, taken as `AutoTokenizer` takes them.
#pragma once

#include <optional>
#include <string>

#include "base/json.hpp"
#include "io/files.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

// tokenizer_config.json, with the entries of special_tokens_map.json where those count.
Json token_settings(const TokenizerFiles& files, const fs::path& folder = {});

// An object from `bos_token`, `eos_token` and the like to each one's entry.
Json named_tokens(const Json& settings);

// An entry is a text, or an object with `content` and flags.
std::string token_content(const Json& entry);

// The id that the parsed tokenizer.json gives to a token, added or not.
std::optional<int64_t> id_in_rules(const Json& rules, const std::string& content);

// Puts the listed tokens among the added tokens of the parsed tokenizer.json. False if it has them already.
bool add_listed_tokens(Json& rules, const TokenizerFiles& files, const fs::path& folder);

}  // namespace weft::text
