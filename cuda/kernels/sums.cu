#include "cuda/kernels/sums.cuh"

#include "cuda/kernels/grid.cuh"

namespace weft::cuda {
namespace {

// Enough to fill any card. It is a constant so that the order of a sum is the same on all of them.
constexpr int64_t kMostBlocks = 1024;
constexpr int kTileColumns = kWarpSize * kRun;
static_assert(kTileColumns == kBlockThreads, "each thread finishes one column");

__global__ void total_kernel(View<double> terms, View<double> total) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < terms.cols; i += kBlockThreads) sum += terms(0, i);
  sum = block_sum(sum);
  if (threadIdx.x == 0) total(0, 0) += sum;
}

__global__ void squares_kernel(View<float> x, View<double> partials) {
  double sum = 0;
  for_each_run(1, x.cols, [&](int64_t /*row*/, int64_t col) {
    const Run run = x.load(0, col);
    each([&](int i) { sum += static_cast<double>(run.at[i]) * run.at[i]; });
  });
  sum = block_sum(sum);
  if (threadIdx.x == 0) partials(0, blockIdx.x) = sum;
}

// A block takes one tile of columns in one share of the lines, and each of its warps a line at a time. A line
// is one group of one row.
template <class T>
__global__ void column_partials_kernel(View<T> dy, View<T> x, View<float> mean, View<float> rstd,
                                       View<float> partials) {
  __shared__ float warp_sums[kBlockWarps][kRun][kWarpSize + 4];  // Padded for the transposed read.
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int64_t width = partials.cols;
  const int64_t groups = dy.cols / width;
  const int64_t share = blockIdx.x % partials.rows;
  const int64_t first_col = blockIdx.x / partials.rows * kTileColumns;
  const int64_t col = first_col + lane * kRun;

  Run sum{};
  for (int64_t line = share * kBlockWarps + warp; col < width && line < dy.rows * groups;
       line += partials.rows * kBlockWarps) {
    const int64_t row = line / groups;
    const int64_t at = (line - row * groups) * width + col;
    Run term = dy.load(row, at, width - col);
    if (x) {
      const Run input = x.load(row, at, width - col);
      const float centre = mean ? mean.data[line] : 0.0F;
      each([&](int i) { term.at[i] *= (input.at[i] - centre) * rstd.data[line]; });
    }
    each([&](int i) { sum.at[i] += term.at[i]; });
  }
  each([&](int i) { warp_sums[warp][i][lane] = sum.at[i]; });
  __syncthreads();
  float total = 0;
  for (const auto& sums : warp_sums) total += sums[threadIdx.x % kRun][threadIdx.x / kRun];
  if (first_col + threadIdx.x < width) partials(share, first_col + threadIdx.x) = total;
}

__global__ void column_totals_kernel(View<float> partials, View<float> sums) {
  const int64_t col = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (col >= sums.cols) return;
  float total = 0;
#pragma unroll 8
  for (int64_t share = 0; share < partials.rows; ++share) total += partials(share, col);
  sums(0, col) += total;
}

}  // namespace

void add_total(const Queue& queue, const Tensor& terms, const Tensor& total) {
  launch(queue, total_kernel, terms.cols > 0 ? 1 : 0, terms, total);
}

void add_squares(const Queue& queue, const Tensor& x, const Tensor& total) {
  const int64_t blocks = std::min(kMostBlocks, blocks_for_runs(1, x.size()));
  const Tensor partials = queue.device.allocate(DType::fp64, 1, blocks, Purpose::workspace);
  launch(queue, squares_kernel, blocks, x, partials);
  add_total(queue, partials, total);
}

void add_normalized_column_sums(const Queue& queue, const Tensor& dy, const Tensor& x, const Tensor& mean,
                                const Tensor& rstd, const Tensor& sums) {
  if (dy.size() == 0) return;
  const int64_t tiles = ceil_div(sums.cols, kTileColumns);
  const int64_t lines = dy.size() / sums.cols;
  const int64_t shares =
      std::min({ceil_div(lines, 4 * kBlockWarps), ceil_div(kMostBlocks, tiles), kMostBlocks / 4});
  const Tensor partials = queue.device.allocate(DType::fp32, shares, sums.cols, Purpose::workspace);
  with_type(dy.dtype, [&]<class T>(T) {
    launch(queue, column_partials_kernel<T>, tiles * shares, dy, x, mean, rstd, partials);
  });
  launch(queue, column_totals_kernel, tiles, partials, sums);
}

void add_column_sums(const Queue& queue, const Tensor& x, const Tensor& sums) {
  add_normalized_column_sums(queue, x, {}, {}, {}, sums);
}

}  // namespace weft::cuda
