// GEMMs and their epilogues. ops.hpp has the rules of all ops.
#pragma once

#include <span>
#include <vector>

#include "core/device_traits.hpp"
#include "core/ops/pointwise.hpp"

namespace weft::inline core {

// c = op(a)·op(b) + bias + addend. A zero k gives bias + addend.
struct Matmul {
  Tensor a;  // T [m, k], or [k, m] if transposed
  Tensor b;  // T [k, n], or [n, k] if transposed
  Tensor c;  // T or fp32 [m, n]
  bool transpose_a = false;
  bool transpose_b = false;
  Tensor bias;    // optional, T [1, n]
  Tensor addend;  // optional, as c; it may be c
  // A c of type T may go on through one of these two. Fused or not, the bits are those of a call of its own.
  Tensor activated;  // optional output: the y of an `Activate` whose x is c
  // Optional: the x and dx of an `ActivateBackward` whose dy is c. c is left undefined.
  Tensor preactivation;
  Activation activation = Activation::gelu_tanh;

  int64_t depth() const { return transpose_a ? a.rows : a.cols; }
  bool has_activation() const { return activated || preactivation; }
  Matmul without_activation() const { return {a, b, c, transpose_a, transpose_b, bias, addend}; }
  double flops() const { return 2 * static_cast<double>(c.size()) * static_cast<double>(depth()); }
  int64_t bytes() const { return bytes_in(a, b, c, bias, addend, activated) + 2 * preactivation.bytes(); }
  int64_t workspace(const DeviceModel& device) const;
};

// A grouped GEMM, with no bias and at most one operand transposed. Expert e has the rows of a from offsets[e]
// up to offsets[e + 1]. The experts' weights, or their gradients, are equal blocks of rows of one matrix:
//  - forward and dgrad: e has the same rows of c, and block e of b.
//  - wgrad, where a is transposed: e has the same rows of b, and block e of c. An idle expert's sum is zero.
struct GroupedMatmul {
  Matmul all;
  Tensor offsets;  // i32 [1, experts + 1], from 0 to the rows of a

  int64_t experts() const { return offsets.size() - 1; }
  // The GEMMs of the experts that change anything, without the activation. `bounds`: the offsets' values.
  std::vector<Matmul> of_busy_experts(std::span<const int32_t> bounds) const;
  // Each row meets one expert's block.
  double flops() const { return all.flops() / (all.transpose_a ? static_cast<double>(experts()) : 1); }
  int64_t bytes() const { return all.bytes(); }
};

// sums[0, c] += the sum of column c: the gradient of a bias.
struct ColumnSums {
  Tensor x;     // T [tokens, width]
  Tensor sums;  // fp32 [1, width]

  int64_t bytes() const { return x.bytes(); }
};

}  // namespace weft::inline core
