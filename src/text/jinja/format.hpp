// Python's two ways of formatting text. If the pattern is Markup, what goes into it is escaped.
#pragma once

#include <string>

#include "text/jinja/value.hpp"

namespace weft::text::jinja {

// `pattern % values`
std::string format_percent(const Value& pattern, const Value& values);
// `pattern.format(arguments)`
std::string format_braces(const Value& pattern, const Arguments& arguments);

}  // namespace weft::text::jinja
