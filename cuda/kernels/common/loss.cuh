// What the cross-entropy kernels make of a row's logsumexp.
#pragma once

#include "cuda/kernels/common/element.cuh"
#include "cuda/kernels/common/sums.cuh"

namespace weft::cuda {

struct LossTerms {
  double *losses, *z_losses;  // For each row.
  const float* row_scales;
  float scale, z_coefficient;

  WEFT_DEVICE void store(int64_t row, double loss, double lse) const {
    losses[row] = loss;
    if (z_losses != nullptr) z_losses[row] = lse * lse;
  }
  // The gradient is softmax·scale_of·softmax_gain − one-hot·scale_of.
  WEFT_DEVICE float scale_of(int64_t row) const {
    return row_scales != nullptr ? scale * row_scales[row] : scale;
  }
  WEFT_DEVICE float softmax_gain(float lse) const {
    return z_losses != nullptr ? fmaf(2 * z_coefficient, lse, 1.0F) : 1.0F;
  }
};

// Gives `launch_kernel` the terms, and adds up what it stored.
template <class Launch>
void with_loss_terms(const Queue& queue, const CrossEntropy& call, const Launch& launch_kernel) {
  const Tensor rows =
      queue.device.allocate(DType::fp64, call.z_loss ? 2 : 1, call.logits.rows, Purpose::workspace);
  launch_kernel(LossTerms{rows.as<double>(), call.z_loss ? rows.as<double>() + rows.cols : nullptr,
                          call.row_scales.as<float>(), call.scale, call.z_coefficient});
  add_total(queue, rows.slice_rows({0, 1}), call.loss);
  if (call.z_loss) add_total(queue, rows.slice_rows({1, 2}), call.z_loss);
}

}  // namespace weft::cuda
