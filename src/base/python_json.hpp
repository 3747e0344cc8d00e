// What Python's json module writes and strict JSON lacks: NaN, Infinity, and half a surrogate pair.
#pragma once

#include <string>
#include <string_view>

namespace weft::inline base {

// The text with those words, outside its strings, replaced.
std::string replace_non_finite(std::string_view json, std::string_view nan, std::string_view infinity);

// The text with each lone surrogate's escape in a disguise that a strict parser passes.
std::string hide_lone_surrogates(std::string_view json);
// Turns the disguises in a parsed string into the surrogates' three bytes. These are not valid UTF-8, so the
// string is refused where it is used as text, and harms nothing where it is not.
void restore_lone_surrogates(std::string& text);
bool has_lone_surrogate(std::string_view text);

}  // namespace weft::inline base
