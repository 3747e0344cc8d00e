// The kernels that run on every card. Each launches what the op of the same name promises.
#pragma once

#include "cuda/queue.hpp"

namespace weft::cuda {

// Whether the current GPU's driver takes this build's code.
cudaError_t try_loading_a_kernel();

// These take any call.
void copy(const Queue& queue, const Tensor& from, const Tensor& to);
#define WEFT_DECLARE(Op, name) void name(const Queue& queue, const Op& call);
WEFT_OPS(WEFT_DECLARE)
#undef WEFT_DECLARE

// These pass over memory once, 16 bytes at a time, and so need 16-bit types and aligned rows.
namespace vectorized {

bool supports(const ColumnSums& call);
bool supports(const Norm& call);
bool supports(const NormBackward& call);
bool supports(const Activate& call);
bool supports(const ActivateBackward& call);
bool supports(const Rope& call);
bool supports(const CrossEntropy& call);

void add_column_sums(const Queue& queue, const ColumnSums& call);
void norm(const Queue& queue, const Norm& call);
void norm_backward(const Queue& queue, const NormBackward& call);
void activate(const Queue& queue, const Activate& call);
void activate_backward(const Queue& queue, const ActivateBackward& call);
void rope(const Queue& queue, const Rope& call);
void cross_entropy(const Queue& queue, const CrossEntropy& call);

}  // namespace vectorized
}  // namespace weft::cuda
