// Which token ends a document.
#pragma once

#include <optional>
#include <vector>

#include "base/json.hpp"
#include "io/files.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

class BpeRules;

// Chooses the end token, and records it in `files`, which must rebuild the tokenizer without the model's
// config. `hints` are the `eos_token_id` of configs, which may have been written for another tokenizer.
using EndTokenRule = std::optional<int32_t> (*)(const BpeRules& rules, const std::vector<int64_t>& hints,
                                                const fs::path& folder, TokenizerFiles& files);

// The token that the files name, or else one that the tokenizer itself shows to be meant for it.
std::optional<int32_t> settle_end_token(const BpeRules& rules, const std::vector<int64_t>& hints,
                                        const fs::path& folder, TokenizerFiles& files);
// As release e96c9fd chose: the named token, or else the first hint in the vocabulary. This never changes.
std::optional<int32_t> settle_first_end_token(const BpeRules& rules, const std::vector<int64_t>& hints,
                                              const fs::path& folder, TokenizerFiles& files);

// The `eos_token_id` of a config or of generation settings, which is one id or a list.
std::vector<int64_t> listed_end_ids(const Json& settings);

// Whether a config that lists `id` as an end can have been written for this tokenizer.
bool may_end_text(const Tokenizer& tokenizer, int64_t id);

}  // namespace weft::text
