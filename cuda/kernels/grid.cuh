// Spreading a matrix's runs or rows over a grid, and sums over a block.
#pragma once

#include <algorithm>

#include "cuda/kernels/element.cuh"

namespace weft::cuda {

constexpr int kBlockThreads = 256;
constexpr int kBlockWarps = kBlockThreads / kWarpSize;

// Nothing is launched for no work. Kernels loop over what a capped grid leaves.
template <class... Parameters, class... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), int64_t blocks,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  kernel<<<static_cast<unsigned>(std::min<int64_t>(blocks, 1 << 20)), kBlockThreads, 0, queue.stream>>>(
      Parameters(arguments)...);
  check(cudaGetLastError(), "a kernel launch");
}

inline int64_t blocks_for_runs(int64_t rows, int64_t cols) {
  return ceil_div(rows * ceil_div(cols, kRun), kBlockThreads);
}

// Calls body(row, col) at the start of each run. Neighbouring threads take neighbouring runs.
template <class Body>
__device__ __forceinline__ void for_each_run(int64_t rows, int64_t cols, const Body& body) {
  const int64_t runs_per_row = ceil_div(cols, kRun);
  const int64_t step = int64_t{gridDim.x} * kBlockThreads;
  for (int64_t i = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x; i < rows * runs_per_row; i += step) {
    const int64_t row = i / runs_per_row;
    body(row, (i - row * runs_per_row) * kRun);
  }
}

__device__ __forceinline__ int lane_in_warp() { return threadIdx.x % kWarpSize; }

// Calls body(row) in all the lanes of one warp for each row.
template <class Body>
__device__ __forceinline__ void for_each_warp_row(int64_t rows, const Body& body) {
  const int64_t step = int64_t{gridDim.x} * kBlockWarps;
  for (int64_t row = int64_t{blockIdx.x} * kBlockWarps + threadIdx.x / kWarpSize; row < rows; row += step) {
    body(row);
  }
}

// Calls body(i) for each element of a run.
template <class Body>
__device__ __forceinline__ void each(const Body& body) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) body(i);
}

// Combines one value from each warp, in the warps' order. Every thread gets the result.
template <class T, class Fold>
__device__ __forceinline__ T fold_warps(T value, const Fold& fold) {
  __shared__ T values[kBlockWarps];
  __syncthreads();  // Slower warps may still be reading the last call's values.
  if (threadIdx.x % kWarpSize == 0) values[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  T result = values[0];
#pragma unroll
  for (int warp = 1; warp < kBlockWarps; ++warp) result = fold(result, values[warp]);
  return result;
}

template <class T>
__device__ __forceinline__ T block_sum(T value) {
  return fold_warps(warp_sum(value), [](T a, T b) { return a + b; });
}

__device__ __forceinline__ float block_max(float value) {
  return fold_warps(warp_max(value), [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace weft::cuda
