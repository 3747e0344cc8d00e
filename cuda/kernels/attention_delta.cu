// The dot product of out and dout in each head, which attention's backward pass subtracts from dP.
#include <algorithm>

#include "cuda/kernels/element.cuh"

namespace weft::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLanesPerHead = 8;  // One run each at head size 64.
constexpr int kHeadsPerBlock = kThreads / kLanesPerHead;
constexpr int64_t kMostBlocks = 1 << 20;

template <class T>
__global__ void __launch_bounds__(kThreads)
    attention_delta_kernel(View<T> out, View<T> dout, float* delta, int64_t heads, int head_dim) {
  const int lane = static_cast<int>(threadIdx.x % kLanesPerHead);
  const int64_t count = out.rows * heads;
  for (int64_t first = int64_t{blockIdx.x} * kHeadsPerBlock; first < count;
       first += int64_t{gridDim.x} * kHeadsPerBlock) {
    const int64_t index = first + threadIdx.x / kLanesPerHead;
    const int64_t query = index / heads, head_col = index % heads * head_dim;
    float sum = 0;
    for (int col = lane * kRun; index < count && col < head_dim; col += kLanesPerHead * kRun) {
      const Run left = out.load(query, head_col + col, head_dim - col);
      const Run right = dout.load(query, head_col + col, head_dim - col);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sum += left.at[i] * right.at[i];
    }
    sum = warp_sum<kLanesPerHead>(sum);
    if (index < count && lane == 0) delta[index] = sum;
  }
}

}  // namespace

void attention_delta(const Queue& queue, const AttentionDelta& call) {
  if (call.delta.size() == 0) return;
  const int64_t heads = call.delta.cols;
  const int64_t blocks = std::min((call.delta.size() + kHeadsPerBlock - 1) / kHeadsPerBlock, kMostBlocks);
  with_type(call.out.dtype, [&](auto element) {
    using T = decltype(element);
    attention_delta_kernel<<<static_cast<unsigned>(blocks), kThreads, 0, queue.stream>>>(
        View<T>(call.out), View<T>(call.dout), call.delta.as<float>(), heads,
        static_cast<int>(call.out.cols / heads));
  });
  check(cudaGetLastError(), "launching attention_delta");
}

}  // namespace weft::cuda
