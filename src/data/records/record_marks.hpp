// The keys with which data sets mark a whole record as unwanted.
#pragma once

#include <string>
#include <string_view>

#include "base/json.hpp"

namespace weft::data {

// Why the record is to be left out, as a remark; empty if it is wanted. The marks that were understood are
// erased. Refuses a preference pair whose conversation is only the prompt.
std::string obey_marks(Json& record, bool is_conversation);

bool is_mark_key(std::string_view key);

}  // namespace weft::data
