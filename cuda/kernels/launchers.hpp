// The hand-written kernels. Each launches what the Device method of the same name promises.
#pragma once

#include <span>

#include "cuda/queue.hpp"

namespace weft::cuda {

void copy(const Queue& queue, const Tensor& from, const Tensor& to);
void add_column_sums(const Queue& queue, const Tensor& x, const Tensor& sums);
void add_squares(const Queue& queue, const Tensor& x, const Tensor& total);

void matmul(const Queue& queue, const Matmul& call);
void matmul_group(const Queue& queue, std::span<const Matmul> calls);
void combine(const Queue& queue, const Combine& call);
void norm(const Queue& queue, const Norm& call);
void norm_backward(const Queue& queue, const NormBackward& call);
void activate(const Queue& queue, const Activate& call);
void activate_backward(const Queue& queue, const ActivateBackward& call);
void rotary(const Queue& queue, const Rotary& call);
void lookup(const Queue& queue, const Lookup& call);
void lookup_backward(const Queue& queue, const LookupBackward& call);
void attention(const Queue& queue, const Attention& call);
void attention_delta(const Queue& queue, const AttentionDelta& call);
void attention_backward(const Queue& queue, const AttentionBackward& call);
void route(const Queue& queue, const Route& call);
void route_sums(const Queue& queue, const RouteSums& call);
void route_backward(const Queue& queue, const RouteBackward& call);
void mix_rows(const Queue& queue, const MixRows& call);
void mix_rows_backward(const Queue& queue, const MixRowsBackward& call);
void softmax_stats(const Queue& queue, const SoftmaxStats& call);
void cross_entropy(const Queue& queue, const CrossEntropy& call);
void fill_normal(const Queue& queue, const FillNormal& call);
void gradient_factor(const Queue& queue, const GradientFactor& call);
void adamw(const Queue& queue, const AdamW& call);

}  // namespace weft::cuda
