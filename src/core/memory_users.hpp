// The wording of what takes a device's memory, and of how to take less.
#pragma once

#include "core/allocator.hpp"

namespace weft::inline core {

// "optimizer state"
const char* describe(Purpose purpose);
// For each purpose that has bytes, the largest first: a line break, then its size and the settings that
// shrink it.
std::string describe_users(const std::array<int64_t, kPurposes>& bytes);

}  // namespace weft::inline core
