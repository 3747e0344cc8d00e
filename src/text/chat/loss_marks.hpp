// The keys by which data sets keep a message or a token out of the loss.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/json.hpp"

namespace weft::text {

// What one entry of a message, such as `weight`, `train` or `masked`, asks for: true if it is to be trained
// on. Nothing if it is no mark, or none that weft can obey. `neighbours` are all messages of its list.
std::optional<bool> read_mark(const Json& message, std::string_view key, const std::vector<Json>& neighbours);

// Such as those on a part of an answer. To pass them over would be to learn what is marked as unwanted.
void refuse_marks_that_cannot_be_obeyed(const Json& record);

// Whether a record's key names a list with 1 for each loss token, such as `completion_mask`.
bool is_token_mask(std::string_view key);
// 1 or true, against 0 or false. Nothing for any other value.
std::optional<bool> as_flag(const Json& value);

}  // namespace weft::text
