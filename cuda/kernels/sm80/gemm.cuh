// What the GEMM kernels share: their argument, a block's place in the grid, and the epilogue.
#pragma once

#include "cuda/kernels/common/element.cuh"
#include "cuda/kernels/common/launch.cuh"
#include "cuda/kernels/sm80/gemm_plan.hpp"
#include "cuda/kernels/sm80/launchers.hpp"

namespace weft::cuda::sm80 {

WEFT_DEVICE void add_run(Run& sums, const Run& terms) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) sums.at[i] += terms.at[i];
}

// Turns sums into the outputs of a `Matmul`.
template <class T>
struct Epilogue {
  View<T> bias, c, addend;
  View<float> wide_c, wide_addend;  // In place of c and addend, if they are fp32.

  explicit Epilogue(const Matmul& call) : bias(call.bias) {
    if (call.c.dtype == DType::fp32) {
      wide_c = View<float>(call.c);
      wide_addend = View<float>(call.addend);
    } else {
      c = View<T>(call.c);
      addend = View<T>(call.addend);
    }
  }

  // (row, col) is inside c.
  WEFT_DEVICE void store(int64_t row, int64_t col, Run sums) const {
    if (bias) add_run(sums, bias.load(0, col));
    if (sizeof(T) == sizeof(float) || wide_c) {
      if (wide_addend) add_run(sums, wide_addend.load(row, col));
      wide_c.store(row, col, sums);
    } else {
      if (addend) add_run(sums, addend.load(row, col));
      c.store(row, col, sums);
    }
  }
};

// One block's work: the tile of c at (row, col), summed over `depth`.
struct BlockShare {
  int64_t row, col;
  Range depth;
};

// Tiles are numbered down a band of a few before they go across, so that the blocks which run at the same
// time cover a squarish patch of c and find each other's operands in L2.
WEFT_DEVICE BlockShare place_tile(uint32_t tile, uint32_t row_tiles, uint32_t col_tiles, Range depth) {
  constexpr uint32_t kBand = 8;
  const uint32_t top = tile / col_tiles / kBand * kBand;
  const uint32_t height = min(kBand, row_tiles - top);
  const uint32_t in_band = tile - top * col_tiles;
  return {int64_t{top + in_band % height} * kGemmTile, int64_t{in_band / height} * kGemmTile, depth};
}

template <class T>
struct GemmArguments {
  View<T> a, b;
  int64_t m, n, k;
  bool transpose_a, transpose_b;
  GemmGrid grid;
  Epilogue<T> epilogue;  // Takes [grid.parts·m, n]: the parts' sums lie one below the other.

  // x holds 2^31 tiles, which is a c of at least 512 GiB; y holds 65535 parts, far more than a card runs at
  // once.
  dim3 blocks() const { return {static_cast<unsigned>(grid.tiles()), static_cast<unsigned>(grid.parts)}; }

  WEFT_DEVICE BlockShare share() const {
    const int64_t first = blockIdx.y * grid.part_depth;
    return place_tile(blockIdx.x, static_cast<uint32_t>(grid.row_tiles),
                      static_cast<uint32_t>(grid.col_tiles), {first, min(k, first + grid.part_depth)});
  }

  WEFT_DEVICE void store(int64_t row, int64_t col, const Run& sums) const {
    if (row < m && col < n) epilogue.store(blockIdx.y * m + row, col, sums);
  }
};

// x itself, or a copy with aligned rows if the kernels need one.
Tensor as_operand(const Queue& queue, const Tensor& x);

// The 16-bit kernels need operands with aligned rows.
void launch_gemm(const Queue& queue, const GemmArguments<bf16>& product);
void launch_gemm(const Queue& queue, const GemmArguments<fp16>& product);
void launch_gemm(const Queue& queue, const GemmArguments<float>& product);

}  // namespace weft::cuda::sm80
