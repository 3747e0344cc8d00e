// TOML as people write it, and JSON values as TOML.
#pragma once

#include <string>
#include <string_view>

#include "base/json.hpp"

namespace weft::options {

// On one line. TOML has no null, so the text "null" stands for it.
std::string toml_text(const Json& value);

// [{path=a.txt, weight=2}] as [{path="a.txt", weight=2}], since a shell takes quotes away.
std::string with_quoted_paths(std::string_view list);

}  // namespace weft::options
