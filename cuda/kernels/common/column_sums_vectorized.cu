// Bias gradients, and the second stage of every sum down columns.
#include "cuda/kernels/common/pack.cuh"

namespace weft::cuda::vectorized {
namespace {

constexpr int kBatch = 8;          // Loads in flight for each thread.
constexpr int kSummingRows = 128;  // Enough that the partial sums are a small part of the traffic.
constexpr int kQuadsAcross = 4;    // 64 bytes of each row.
constexpr int kPartialCols = 4 * kQuadsAcross;
constexpr int kSlices = Tiling::kThreads / kQuadsAcross;

// The partial sums are in L2, so this costs latency alone. Narrow blocks make many of them, and leave each
// thread one batch of loads.
__global__ void __launch_bounds__(Tiling::kThreads, 3)
    column_totals_kernel(const float* partials, int rows, int cols, int width, float* first, float* second) {
  __shared__ float sums[Tiling::kWarps][kPartialCols];
  const int own_col = blockIdx.x * kPartialCols + threadIdx.x;
  float* const half = own_col < width ? first : second;
  float* const total =
      threadIdx.x < kPartialCols && own_col < cols && half ? half + own_col % width : nullptr;
  const float earlier = total ? *total : 0.0F;

  const int quad = threadIdx.x % kQuadsAcross, col = blockIdx.x * kPartialCols + 4 * quad;
  float sum[4] = {};
  for (int row = threadIdx.x / kQuadsAcross; row < rows && col < cols; row += kBatch * kSlices) {
    Pack terms[kBatch] = {};
    each<kBatch>([&](int b) {
      if (row + b * kSlices < rows) terms[b] = load(partials + int64_t{row + b * kSlices} * cols + col);
    });
    each<kBatch>([&](int b) {
      sum[0] += __uint_as_float(terms[b].x), sum[1] += __uint_as_float(terms[b].y);
      sum[2] += __uint_as_float(terms[b].z), sum[3] += __uint_as_float(terms[b].w);
    });
  }
  each<4>([&](int i) {
#pragma unroll
    for (int distance = kQuadsAcross; distance < kWarpSize; distance *= 2)
      sum[i] += __shfl_xor_sync(kAllLanes, sum[i], distance);
    if (lane_index() < kQuadsAcross) sums[warp_index()][4 * quad + i] = sum[i];
  });
  __syncthreads();
  if (!total) return;
  float added = 0;
  each<Tiling::kWarps>([&](int warp) { added += sums[warp][threadIdx.x]; });
  *total = earlier + added;
}

template <class T>
__global__ void __launch_bounds__(Tiling::kThreads, 3)
    column_partials_kernel(View<T> x, Tiling tiling, View<float> partials) {
  const int col = tiling.col(), end = tiling.end_row();
  Run sum{};
  for (int row = tiling.first_row(); row < end; row += kBatch * Tiling::kWarps) {
    Pack terms[kBatch] = {};
    each<kBatch>([&](int b) {
      if (row + b * Tiling::kWarps < end) terms[b] = load(&x(row + b * Tiling::kWarps, col));
    });
    each<kBatch>([&](int b) {
      const Run term = widen<T>(terms[b]);
      each([&](int i) { sum.at[i] += term.at[i]; });
    });
  }
  __shared__ __align__(16) float sums[Tiling::kWarps][Tiling::kCols];
  store_floats(&sums[warp_index()][lane_index() * kRun], sum);
  __syncthreads();
  float total = 0;
  each<Tiling::kWarps>([&](int warp) { total += sums[warp][threadIdx.x]; });
  const int own_col = tiling.first_col() + threadIdx.x;
  if (own_col < tiling.cols) partials(tiling.band(), own_col) = total;
}

}  // namespace

void add_partials(const Queue& queue, const Tensor& partials, const Tensor& first, const Tensor& second) {
  launch(queue, column_totals_kernel, {dim3(ceil_div(partials.cols, kPartialCols)), Tiling::kThreads},
         partials.as<float>(), partials.rows, partials.cols, first.cols, first.as<float>(),
         second.as<float>());
}

bool supports(const ColumnSums& call) { return are_packed({&call.x}); }

void add_column_sums(const Queue& queue, const ColumnSums& call) {
  const Tensor& x = call.x;
  if (x.size() == 0) return;
  const Tiling tiling(x, kSummingRows);
  const Tensor partials = queue.device.allocate(DType::fp32, tiling.down, x.cols, Purpose::workspace);
  with_16_bit_type(x.dtype, [&]<class T>(T) {
    launch(queue, column_partials_kernel<T>, tiling.shape(), x, tiling, partials);
  });
  add_partials(queue, partials, call.sums);
}

}  // namespace weft::cuda::vectorized
