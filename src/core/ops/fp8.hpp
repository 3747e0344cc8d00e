// FP8 GEMMs and their operands, under the rules of ops.hpp, except that T is bf16, and that every matrix and
// its scales start on 16 bytes, as each of its rows does.
#pragma once

#include "core/ops/gemm.hpp"

namespace weft::inline core {

// Both sides of a matrix that is multiplied in FP8, but not its tokens, are multiples of this.
constexpr int64_t kFp8Unit = 16;
// In a transposed copy of experts' tokens, each expert's start on a multiple of this.
constexpr int kFp8ExpertUnit = 128;

// That start, for an expert whose first token is `offset`. It leaves room for at least one unit, and needs no
// sum over the earlier experts.
template <class Int>
constexpr Int fp8_expert_start(Int offset, Int expert) {
  return (offset / kFp8ExpertUnit + expert) * kFp8ExpertUnit;
}

// Stands for values[r, c]·scales[r]. A GEMM sums along its rows.
struct Fp8Matrix {
  Tensor values;  // e4m3
  Tensor scales;  // fp32 [1, rows]: each a power of two, as `e4m3_scale_bits` gives it

  explicit operator bool() const { return static_cast<bool>(values); }
};

// Rounds x to e4m3, as it stands, or transposed, or both.
struct Quantize {
  Tensor x;         // T [rows, cols]
  Fp8Matrix plain;  // Optional, [rows, cols]. Its scales may be asked for alone.
  // Optional. x is a stack of `blocks` equal matrices, and each is transposed by itself: [blocks·cols,
  // rows / blocks rounded up to kFp8Unit]. Columns that take no row of x are zero.
  Fp8Matrix transposed;
  int64_t blocks = 1;
  // Optional, as in `GroupedMatmul`. `transposed` is then [cols, fp8_expert_start(rows, experts)], and has
  // scales for each expert: [1, experts·cols].
  Tensor offsets;
  // Optional, fp32 [1, rows]: the `plain.scales` of the matrix by which a wgrad multiplies `transposed`.
  // Where that has a row of zeros, x's row adds nothing. So it is taken for zeros too, and cannot raise a
  // scale.
  Tensor partner_scales;

  int64_t segments() const { return offsets ? offsets.size() - 1 : blocks; }
  // No scale is known until all of x has been read once.
  int64_t bytes() const { return 2 * x.bytes() + x.size() * ((plain ? 1 : 0) + (transposed ? 1 : 0)); }
};

// y = what x stands for, which bf16 holds exactly.
struct Dequantize {
  Fp8Matrix x;
  Tensor y;        // T, as x
  Tensor offsets;  // Optional. x is then the `transposed` of a `Quantize` with these, and y as its x.

  int64_t bytes() const { return y.size() + y.bytes(); }
};

// A `Matmul` whose a [m, k] and b [n, k] are the values of two `Fp8Matrix`es, so that `transpose_b` is set.
// An fp32 c is a wgrad, whose error does not grow with k. For any other, a GPU's tensor cores may keep as few
// as 14 bits of the running sum.
struct ScaledMatmul {
  Matmul gemm;
  Tensor a_scales, b_scales;
  // Optional, as in `GroupedMatmul`. In a wgrad, a and b are then transposed copies of `tokens` rows.
  Tensor offsets;
  int64_t tokens = 0;

  bool is_wgrad() const { return gemm.c.dtype == DType::fp32; }
  bool is_grouped_wgrad() const { return offsets && is_wgrad(); }
  int64_t experts() const { return offsets ? offsets.size() - 1 : 1; }
  int64_t depth() const { return is_grouped_wgrad() ? tokens : gemm.depth(); }
  double flops() const {
    return 2 * static_cast<double>(gemm.a.rows * gemm.c.cols) * static_cast<double>(depth());
  }
  int64_t bytes() const { return gemm.bytes(); }
  int64_t workspace(const DeviceModel& device) const;
};

}  // namespace weft::inline core
