// Ops on parameters: initialising, clipping and updating them. ops.hpp has the rules of all ops.
#pragma once

#include <vector>

#include "core/tensor.hpp"

namespace weft::inline core {

// x[r, c] = init_std · random_normal(subkey(key, first_row + r), first_col + c)
struct FillNormal {
  Tensor x;  // fp32
  uint64_t key = 0;
  int64_t first_row = 0;
  int64_t first_col = 0;
  float init_std = 1;

  int64_t bytes() const { return x.bytes(); }
};

// The result depends on the values and on the slices' sizes, not on their addresses.
struct SumSquares {
  std::vector<Tensor> slices;  // each fp32 [1, n]
  Tensor total;                // fp64 [1, 1], added to

  int64_t bytes() const {
    int64_t sum = 0;
    for (const Tensor& slice : slices) sum += slice.bytes();
    return sum;
  }
};

// With norm = sqrt(squares) / loss_scale: factor = min(1, max_norm / (norm + 1e-6)) / loss_scale, where a
// max_norm of 0 clips nothing. The factor is NaN if squares or loss is not finite.
struct GradientFactor {
  Tensor squares, loss;  // fp64 [1, 1]
  Tensor factor;         // output, fp32 [1, 1]
  double loss_scale = 1;
  double max_norm = 0;

  int64_t bytes() const { return bytes_in(squares, loss, factor); }
};

// PyTorch's AdamW on gradient·factor; nothing is written if the factor is NaN. An element's result must not
// depend on its place in the call, since ZeRO cuts the same values at other places.
struct AdamW {
  struct Slice {
    Tensor master, exp_avg, exp_avg_sq;  // fp32 [1, n], updated
    Tensor gradient;                     // fp32 [1, n]
    Tensor rounded;  // optional output, bf16 or fp16 [1, n], alike in all slices: the new master values
    double weight_decay = 0;
  };
  std::vector<Slice> slices;
  Tensor factor;  // fp32 [1, 1]
  double lr = 0, beta1 = 0, beta2 = 0, epsilon = 0;
  double correction1 = 1, correction2 = 1;  // 1 − beta^updates

  int64_t bytes() const {
    int64_t sum = 0;
    for (const Slice& at : slices)
      sum += 2 * bytes_in(at.master, at.exp_avg, at.exp_avg_sq) + bytes_in(at.gradient, at.rounded);
    return sum;
  }
};

}  // namespace weft::inline core
