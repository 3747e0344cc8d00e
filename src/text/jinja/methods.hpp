// The methods of strings, lists and mappings, and the global functions. Other names are refused.
#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.hpp"

namespace weft::text::jinja {

// What Python finds on `value` itself, before any key of that name: mostly a method. It is undefined if the
// sandbox of `transformers` forbids it.
std::optional<Value> find_member(const Value& value, std::string_view name);
// Whether a method of this name would change its list or mapping.
bool changes_its_owner(std::string_view method);
std::optional<Value> find_global_function(std::string_view name);
// Calls what those two have found, or a `joiner`.
Value call_builtin(const Value& callee, const Arguments& arguments);

// A name that lives as long as the program. Empty if strings have no such method.
std::string_view find_string_method(std::string_view name);
Value call_string_method(const Value& text, std::string_view name, const Arguments& arguments);

}  // namespace weft::text::jinja
