// The kernels on Hopper's own instructions. They take the calls that `hopper::supports`.
#pragma once

#include "cuda/queue.hpp"

namespace weft::cuda::sm90 {

void gemm(const Queue& queue, const Matmul& call);
void grouped_gemm(const Queue& queue, const GroupedMatmul& call);
void quantize(const Queue& queue, const Quantize& call);  // Takes any call.
void scaled_gemm(const Queue& queue, const ScaledMatmul& call);
void attention(const Queue& queue, const Attention& call);
void attention_backward(const Queue& queue, const AttentionBackward& call);

}  // namespace weft::cuda::sm90
