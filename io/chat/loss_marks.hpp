// The keys by which data sets keep a message or a token out of the loss.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "io/json.hpp"

namespace weft {

// Whether `weight`, `train`, `masked` or the like asks for the message to be scored. Nothing if it has no
// such key. `neighbours` are all messages of its list. Refuses marks that weft cannot obey.
std::optional<bool> marked_as_wanted(const Json& message, const std::vector<Json>& neighbours);
// Whether `marked_as_wanted` takes that entry of a message.
bool is_message_mark(const Json& message, std::string_view key);

// Whether a record's key names a list with 1 for each scored token, such as `completion_mask`.
bool is_token_mask(std::string_view key);
// 1 or true, against 0 or false. Refuses anything else.
bool read_flag(const Json& value);

}  // namespace weft
