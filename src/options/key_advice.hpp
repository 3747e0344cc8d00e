// What to tell someone who has typed a key that weft does not have.
#pragma once

#include <string>
#include <string_view>

namespace weft::options {

// For a name from Hugging Face, TRL, axolotl or Megatron, in any section or none: weft's key, or that weft
// has no such thing. Empty for any other name.
std::string_view advice_on_foreign_key(std::string_view key);

// That, or the key that a slip was meant to be, or where the keys are listed.
std::string advice_on_key(std::string_view key);

}  // namespace weft::options
