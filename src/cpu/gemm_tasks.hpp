// Cutting GEMMs into tasks that share nothing: each owns a box of c.
#pragma once

#include <span>
#include <vector>

#include "base/range.hpp"
#include "core/ops/ops.hpp"

namespace weft::cpu {

// Tasks are cut along the edges of tiles, and are no wider than a block.
struct Tiling {
  int64_t tile_rows = 0, tile_cols = 0;
  int64_t block_cols = 0;
};

// As many columns of b as fill about half of the L2 cache, in multiples of 64.
int64_t block_cols_for(int64_t column_bytes);

// One box of one GEMM's c. An empty one stands for no task.
struct GemmTask {
  const Matmul* call = nullptr;
  Box box;
};

struct BoxOfB {
  const Tensor* b = nullptr;
  Box box;
};

// The depth is cut by its length alone, so an element's bits depend neither on the threads nor on the other
// rows and columns.
struct DepthBlocks {
  int64_t longest = 0;
  int64_t multiple = 0;  // Of every block's length but the last.

  int64_t count(const Matmul& call) const;
  Range at(const Matmul& call, int64_t block) const;
  // The part of b that a thread will probably pack after this block of `task`, for prefetching. It may be
  // empty.
  BoxOfB b_after(const GemmTask& task, int64_t block, const GemmTask& next) const;
};

// In the order in which they should start.
std::vector<GemmTask> cut_gemms(std::span<const Matmul> calls, const Tiling& tiling, int64_t threads);

}  // namespace weft::cpu
