// Gradients into and out of fixed point. The atomics are on integers, so their order does not count.
#include <cmath>

#include "cuda/kernels/common/grid.cuh"

namespace weft::cuda {
namespace {

// Few enough that the atomics cost nothing, and enough to fill a card.
constexpr int64_t kMostFixedPointBlocks = 4096;

int64_t blocks_for_elements(const Tensor& x) {
  return std::min(kMostFixedPointBlocks, blocks_for_runs(1, x.size()));
}

// Neighbouring threads take neighbouring elements.
template <class Body>
WEFT_DEVICE void for_each_element(int64_t count, const Body& body) {
#pragma unroll 4
  for (int64_t i = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x; i < count;
       i += int64_t{gridDim.x} * kBlockThreads)
    body(i);
}

template <class T>
__global__ void fixed_point_add_kernel(const T* __restrict__ x, uint64_t* __restrict__ sums, int64_t count,
                                       float scale, bool overwrites, int* largest) {
  int own = 0;
  for_each_element(count, [&](int64_t i) {
    uint64_t term = 0;
    if constexpr (std::is_same_v<T, float>) {
      own = max(own, __float_as_int(x[i]) & INT32_MAX);
      term = __float2ll_rn(x[i] * scale);
    } else {
      term = x[i];
    }
    sums[i] = overwrites ? term : sums[i] + term;
  });
  if constexpr (std::is_same_v<T, float>) {
    own = fold_warps(__reduce_max_sync(kAllLanes, own), [](int a, int b) { return max(a, b); });
    if (threadIdx.x == 0) atomicMax(largest, own);
  }
}

__global__ void fixed_point_read_kernel(const int64_t* __restrict__ sums, float* __restrict__ y,
                                        int64_t count, float scale, unsigned long long* totals) {
  FixedPointTotals own;
  for_each_element(count, [&](int64_t i) {
    y[i] = __ll2float_rn(sums[i]) * scale;
    own.add(sums[i], __mul64hi(sums[i], sums[i]));
  });
  if (totals == nullptr) return;
  each<FixedPointRead::kTotals>([&](int i) {
    const auto sum = block_sum<unsigned long long>(own[i]);
    if (threadIdx.x == 0) atomicAdd(totals + i, sum);
  });
}

}  // namespace

void fixed_point_add(const Queue& queue, const FixedPointAdd& call) {
  const auto add = [&]<class T>(T) {
    launch(queue, fixed_point_add_kernel<T>, blocks_for_elements(call.x), call.x.as<T>(),
           call.sums.as<uint64_t>(), call.x.size(), std::ldexp(1.0F, -call.unit), call.overwrites,
           call.largest.as<int>());
  };
  call.x.dtype == DType::i64 ? add(uint64_t{}) : add(float{});
}

void fixed_point_read(const Queue& queue, const FixedPointRead& call) {
  launch(queue, fixed_point_read_kernel, blocks_for_elements(call.sums), call.sums.as<int64_t>(),
         call.y.as<float>(), call.sums.size(), std::ldexp(1.0F, call.unit),
         call.totals.as<unsigned long long>());
}

}  // namespace weft::cuda
