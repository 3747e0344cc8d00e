#include "cuda/kernels/common/sums.cuh"

#include "cuda/kernels/common/slices.cuh"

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

__global__ void squares_kernel(SliceTable<View<float>> slices, View<double> partials) {
  double sum = 0;
  slices.for_each_run([&](const View<float>& x, int64_t col) {
    const Run run = x.load(0, col);
    each([&](int i) { sum += static_cast<double>(run.at[i]) * run.at[i]; });
  });
  sum = block_sum(sum);
  if (threadIdx.x == 0) partials(0, blockIdx.x) = sum;
}

// Adds up the warps' sums over a tile of columns, into one row of `partials`.
WEFT_DEVICE void store_tile_sums(const Run& sum, const View<float>& partials, int64_t share,
                                 int64_t first_col) {
  __shared__ float warp_sums[kBlockWarps][kRun][kWarpSize + 4];  // Padded for the transposed read.
  __syncthreads();  // Slower warps may still be reading the last call's sums.
  each([&](int i) { warp_sums[threadIdx.x / kWarpSize][i][lane_index()] = sum.at[i]; });
  __syncthreads();
  float total = 0;
  for (const auto& sums : warp_sums) total += sums[threadIdx.x % kRun][threadIdx.x / kRun];
  if (first_col + threadIdx.x < partials.cols) partials(share, first_col + threadIdx.x) = total;
}

// A block takes one tile of columns in one share of the lines, and each of its warps a line at a time. A line
// is one group of one row. `plain` gets sums of dy, and `weighted` of dy·(x − mean)·rstd; each is optional.
template <class T>
__global__ void column_partials_kernel(View<T> dy, View<T> x, View<float> mean, View<float> rstd,
                                       View<float> plain, View<float> weighted) {
  const int64_t shares = plain ? plain.rows : weighted.rows;
  const int64_t width = plain ? plain.cols : weighted.cols;
  const int64_t groups = dy.cols / width;
  const int64_t share = blockIdx.x % shares;
  const int64_t first_col = blockIdx.x / shares * kTileColumns;
  const int64_t col = first_col + lane_index() * kRun;

  Run plain_sum{};
  Run weighted_sum{};
  for (int64_t line = share * kBlockWarps + threadIdx.x / kWarpSize; col < width && line < dy.rows * groups;
       line += shares * kBlockWarps) {
    const int64_t row = line / groups;
    const int64_t at = (line - row * groups) * width + col;
    const Run term = dy.load(row, at, width - col);
    each([&](int i) { plain_sum.at[i] += term.at[i]; });
    if (!weighted) continue;
    const Run input = x.load(row, at, width - col);
    const float centre = mean ? mean.data[line] : 0.0F;
    const float scale = rstd.data[line];
    each([&](int i) { weighted_sum.at[i] += term.at[i] * ((input.at[i] - centre) * scale); });
  }
  if (plain) store_tile_sums(plain_sum, plain, share, first_col);
  if (weighted) store_tile_sums(weighted_sum, weighted, share, first_col);
}

WEFT_DEVICE void add_partials(const View<float>& partials, const View<float>& sums) {
  const int64_t col = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (col >= sums.cols) return;
  float total = 0;
#pragma unroll 8
  for (int64_t share = 0; share < partials.rows; ++share) total += partials(share, col);
  sums(0, col) += total;
}

__global__ void column_totals_kernel(View<float> plain, View<float> dbias, View<float> weighted,
                                     View<float> dweight) {
  if (plain) add_partials(plain, dbias);
  if (weighted) add_partials(weighted, dweight);
}

}  // namespace

void add_total(const Queue& queue, const Tensor& terms, const Tensor& total) {
  launch(queue, total_kernel, terms.cols > 0 ? 1 : 0, terms, total);
}

void add_squares(const Queue& queue, const SumSquares& call) {
  SliceList<View<float>> slices;
  for (const Tensor& x : call.slices) slices.add(View<float>(x), x.size());
  const int64_t blocks = std::min(kMostBlocks, slices.tiles());
  const Tensor partials = queue.device.allocate(DType::fp64, 1, blocks, Purpose::workspace);
  launch(queue, squares_kernel, blocks, slices.upload(queue), partials);
  add_total(queue, partials, call.total);
}

void add_norm_parameter_gradients(const Queue& queue, const NormBackward& call) {
  if (call.dy.size() == 0) return;
  const int64_t width = call.dweight ? call.dweight.cols : call.dbias.cols;
  const int64_t tiles = ceil_div(width, kTileColumns);
  const int64_t lines = call.dy.size() / width;
  const int64_t shares =
      std::min({ceil_div(lines, 4 * kBlockWarps), ceil_div(kMostBlocks, tiles), kMostBlocks / 4});
  const auto partials_of = [&](const Tensor& sums) {
    return sums ? queue.device.allocate(DType::fp32, shares, width, Purpose::workspace) : Tensor{};
  };
  const Tensor plain = partials_of(call.dbias);
  const Tensor weighted = partials_of(call.dweight);
  with_type(call.dy.dtype, [&]<class T>(T) {
    launch(queue, column_partials_kernel<T>, tiles * shares, call.dy, call.x, call.mean, call.rstd, plain,
           weighted);
  });
  launch(queue, column_totals_kernel, tiles, plain, call.dbias, weighted, call.dweight);
}

void add_column_sums(const Queue& queue, const ColumnSums& call) {
  add_norm_parameter_gradients(queue, {.dy = call.x, .dbias = call.sums});
}

}  // namespace weft::cuda
