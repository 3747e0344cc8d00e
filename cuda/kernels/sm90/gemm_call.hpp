// A dense or grouped GEMM as Hopper's kernel sees it: segments, which are the experts or the parts of a split
// sum.
#pragma once

#include "core/hopper_plan.hpp"
#include "cuda/kernels/sm90/tensor_map.hpp"
#include "cuda/queue.hpp"

namespace weft::cuda::sm90 {

struct GemmCall {
  const Matmul& op;
  hopper::GemmPlan plan;
  int experts = 1;
  const int* offsets = nullptr;                          // If grouped: those of `GroupedMatmul`.
  const float *a_scales = nullptr, *b_scales = nullptr;  // In FP8.

  int m() const { return static_cast<int>(op.transpose_a ? op.a.cols : op.a.rows); }
  int n() const { return static_cast<int>(op.c.cols); }
  int steps() const {
    return static_cast<int>(ceil_div(op.depth() * size_of(op.a.dtype), hopper::kGemmStepBytes));
  }
  bool is_split() const { return plan.part_steps > 0; }
  int segments() const { return is_split() ? static_cast<int>(plan.parts) : experts; }
  Planes planes_of_a() const { return planes_of_operand(op.a, 1); }
  Planes planes_of_b() const { return planes_of_operand(op.b, op.c.dtype == DType::fp32 ? 1 : experts); }

 private:
  Planes planes_of_operand(const Tensor& x, int count) const {
    if (steps() == 0) return {{op.c.data, 16, 1, 1, x.dtype}};  // It is never read, but needs an address.
    return op.transpose_a && offsets != nullptr ? from_any_row(matrix_of(x)) : planes_of(x, count);
  }
};

void gemm_in_bf16(const Queue& queue, const GemmCall& call);
void gemm_in_fp16(const Queue& queue, const GemmCall& call);
void gemm_in_e4m3(const Queue& queue, const GemmCall& call);
// c = the parts in their order + bias + addend. Their rows are padded to multiples of 4.
void join_parts(const Queue& queue, const Planes& parts, const Matmul& call);

}  // namespace weft::cuda::sm90
