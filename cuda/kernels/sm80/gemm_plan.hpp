// How the hand-written kernels cut a GEMM into blocks.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/tensor.hpp"

namespace weft::cuda::sm80 {

constexpr int kGemmTile = 128;  // The side of a block's share of c.
constexpr int kGemmBlocksPerMultiprocessor = 2;

// A block for each tile of c and each part of k.
struct GemmGrid {
  int64_t row_tiles = 0;
  int64_t col_tiles = 0;
  int64_t parts = 1;
  int64_t part_depth = 0;  // The last part may be shorter.

  int64_t tiles() const { return row_tiles * col_tiles; }
};

// k is split only to fill the card once, as the wgrad of a small layer needs, so the parts' sums
// take at most 128 KiB for each multiprocessor. m and n are positive.
inline GemmGrid plan_gemm(int64_t m, int64_t n, int64_t k, int multiprocessors) {
  constexpr int64_t kLeastPartDepth = 512;  // Any shorter, and storing the sums takes as long as making them.
  constexpr int64_t kDepthUnit = 32;        // Whole steps of either kernel.
  GemmGrid grid{.row_tiles = ceil_div(m, kGemmTile), .col_tiles = ceil_div(n, kGemmTile), .part_depth = k};
  const int64_t wanted =
      std::min(kGemmBlocksPerMultiprocessor * multiprocessors / grid.tiles(), k / kLeastPartDepth);
  if (wanted > 1) {
    grid.part_depth = round_up(ceil_div(k, wanted), kDepthUnit);
    grid.parts = ceil_div(k, grid.part_depth);
  }
  return grid;
}

}  // namespace weft::cuda::sm80
