// Numbering tiles of rows through all experts, where only the device knows how many rows each has. Expert e's
// tiles start at offsets[e] / TileRows + e. That wastes at most one tile for each, and a block finds its
// expert by bisection, with no sum over the earlier ones.
#pragma once

#include "cuda/kernels/common/element.cuh"

namespace weft::cuda {

template <int TileRows>
struct ExpertTiles {
  const int32_t* offsets;  // As in `GroupedMatmul`.
  int experts;

  static int64_t count(int64_t rows, int64_t experts) { return rows / TileRows + experts; }

  WEFT_DEVICE int first_of(int expert) const { return offsets[expert] / TileRows + expert; }
  WEFT_DEVICE int expert_of(int tile) const {
    int low = 0, high = experts;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (first_of(middle) <= tile ? low : high) = middle;
    }
    return low;
  }
};

}  // namespace weft::cuda
