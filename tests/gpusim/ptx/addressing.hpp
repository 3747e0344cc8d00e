// Turns the addresses of a warp's lanes into host pointers, checking alignment, bounds and races.
#pragma once

#include "machine.hpp"

namespace weft::gpusim {

// For the instruction's first source, space and size. Only the entries of `lanes` are set.
void locate(Warp& warp, const Instruction& in, Access access, u32 lanes, Lanes<std::byte*>& pointers);

// For a cp.async's second source, of which only `size` bytes are read.
const std::byte* locate_copy_source(Warp& warp, const Instruction& in, u32 lane, u32 size);

}  // namespace weft::gpusim
