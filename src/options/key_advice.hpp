// Advice that names keys: on one that weft does not have, and on those that save memory.
#pragma once

#include <string>
#include <string_view>

#include "core/allocator.hpp"

namespace weft::options {

// For a name from Hugging Face, TRL, axolotl or Megatron, in any section or none: weft's key, or that weft
// has no such thing. Empty for any other name.
std::string_view advice_on_foreign_key(std::string_view key);

// That, or the key that a slip was meant to be, or where the keys are listed.
std::string advice_on_key(std::string_view key);

// For each purpose that has bytes, the largest first: a line break, then its size and the settings that
// shrink it.
std::string advice_on_memory(const std::array<int64_t, kPurposes>& bytes);

}  // namespace weft::options
