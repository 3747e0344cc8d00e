// Readers pass on half a surrogate pair, and a cell that is not UTF-8, since an unused one does no harm.
#pragma once

#include <string_view>

#include "base/json.hpp"
#include "text/jinja/value.hpp"

namespace weft::text {

// Each refuses such text, after `where` if that is given.
void require_valid_text(std::string_view text, std::string_view where = {});
void require_valid_texts(const jinja::Value& value);

// The value for which a string of JSON text stands, and null for an empty string. Others stay as they are.
Json parsed_if_text(const Json& value);

}  // namespace weft::text
