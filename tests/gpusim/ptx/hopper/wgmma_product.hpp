// The arithmetic of a wgmma, apart from where its operands lie.
#pragma once

#include <span>

#include "program.hpp"

namespace weft::gpusim::ptx {

// Eight rows of A or columns of B, over the whole depth of 16: two core matrices of 8 x 8 elements. A line of
// one runs along k if the operand is K-major, and otherwise along m or n. In e4m3 a line has 16 elements.
struct alignas(32) Strip {
  u16 lines[16][8];
};

constexpr u32 most_strips = 256 / 8;

struct WgmmaProduct {
  const Wgmma& form;
  Type type;
  std::span<const Strip, 8> a;
  std::span<const Strip> b;
  float scale;
  std::array<u32*, warpgroup_warps> registers;
};

// Adds the product to the accumulators, in fp32 and in order of k. In e4m3 they then lose their
// low bits.
void accumulate(const WgmmaProduct& product);

}  // namespace weft::gpusim::ptx
