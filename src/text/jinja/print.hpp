// Values as text, spelled as Python spells them.
#pragma once

#include <string>

#include "text/jinja/value.hpp"

namespace weft::text::jinja {

// `str(value)`
std::string to_text(const Value& value);
// `repr(value)`, or `ascii(value)`
std::string to_repr(const Value& value, bool ascii = false);
// "\xe9", "\u20ac" or "\U0001f600"
std::string python_escape(int32_t code);
// `markupsafe.escape(value)`
Value escape_html(const Value& value);
// The `tojson` of `transformers`, which is `json.dumps` and does not escape HTML as Jinja's own does.
std::string to_json(const Value& value, const Arguments& arguments);

// Python's two ways of formatting text. If the pattern is Markup, what goes into it is escaped.
// `pattern % values`
std::string format_percent(const Value& pattern, const Value& values);
// `pattern.format(arguments)`
std::string format_braces(const Value& pattern, const Arguments& arguments);

}  // namespace weft::text::jinja
