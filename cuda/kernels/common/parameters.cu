// Kernels that write parameters: fresh weights, and AdamW with its clipping.
#include "cuda/kernels/common/slices.cuh"

namespace weft::cuda {
namespace {

__global__ void fill_normal_kernel(View<float> x, uint64_t key, int64_t first_row, int64_t first_col,
                                   float init_std) {
  for_each_run(x.rows, x.cols, [&](int64_t row, int64_t col) {
    const uint64_t row_key = subkey(key, first_row + row);
#pragma unroll 1
    for (int64_t at = col; at < col + kRun && at < x.cols; ++at) {
      x(row, at) = init_std * random_normal(row_key, static_cast<uint32_t>(first_col + at));
    }
  });
}

__global__ void gradient_factor_kernel(View<double> squares, View<double> loss, View<float> factor,
                                       double loss_scale, double max_norm) {
  if (threadIdx.x != 0) return;
  const double norm = sqrt(squares(0, 0)) / loss_scale;
  const double clip = max_norm > 0 ? fmin(1.0, max_norm / (norm + 1e-6)) : 1.0;
  factor(0, 0) =
      isfinite(squares(0, 0)) && isfinite(loss(0, 0)) ? static_cast<float>(clip / loss_scale) : NAN;
}

struct AdamRates {
  float beta1, rest1, beta2, rest2, step, inverse_root_correction2, epsilon;
};

template <class T>
struct AdamSlice {
  View<float> master, exp_avg, exp_avg_sq, gradient;
  View<T> rounded;
  float keep;  // What the weight decay leaves.
};

// Many times what a card runs at once, so that the last blocks leave little of it idle.
constexpr int64_t kMostAdamBlocks = 16384;

// The roundings are spelled out, so that the compiler treats every element of a run alike.
template <class T>
__global__ void adamw_kernel(SliceTable<AdamSlice<T>> slices, View<float> factor, AdamRates rates) {
  const float scale = factor(0, 0);
  if (isnan(scale)) return;
  slices.for_each_run([&](const AdamSlice<T>& slice, int64_t col) {
    Run weights = slice.master.load(0, col);
    Run first = slice.exp_avg.load(0, col);
    Run second = slice.exp_avg_sq.load(0, col);
    const Run gradients = slice.gradient.load(0, col);
    each([&](int i) {
      const float g = __fmul_rn(gradients.at[i], scale);
      first.at[i] = __fmaf_rn(rates.beta1, first.at[i], __fmul_rn(rates.rest1, g));
      second.at[i] = __fmaf_rn(rates.beta2, second.at[i], __fmul_rn(__fmul_rn(rates.rest2, g), g));
      const float root = __fmaf_rn(__fsqrt_rn(second.at[i]), rates.inverse_root_correction2, rates.epsilon);
      weights.at[i] =
          __fmaf_rn(-rates.step, __fdiv_rn(first.at[i], root), __fmul_rn(weights.at[i], slice.keep));
    });
    slice.master.store(0, col, weights);
    slice.exp_avg.store(0, col, first);
    slice.exp_avg_sq.store(0, col, second);
    if (slice.rounded) slice.rounded.store(0, col, weights);
  });
}

}  // namespace

void fill_normal(const Queue& queue, const FillNormal& call) {
  launch(queue, fill_normal_kernel, blocks_for_runs(call.x.rows, call.x.cols), call.x, call.key,
         call.first_row, call.first_col, call.init_std);
}

cudaError_t try_loading_a_kernel() {
  int blocks = 0;
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, gradient_factor_kernel, 1, 0);
}

void gradient_factor(const Queue& queue, const GradientFactor& call) {
  launch(queue, gradient_factor_kernel, 1, call.squares, call.loss, call.factor, call.loss_scale,
         call.max_norm);
}

void adamw(const Queue& queue, const AdamW& call) {
  const auto narrowed = [](auto... values) { return AdamRates{static_cast<float>(values)...}; };
  const AdamRates rates = narrowed(call.beta1, 1 - call.beta1, call.beta2, 1 - call.beta2,
                                   call.lr / call.correction1, 1 / std::sqrt(call.correction2), call.epsilon);
  if (call.slices.empty()) return;
  with_type(call.slices.front().rounded.dtype, [&]<class T>(T) {
    SliceList<AdamSlice<T>> slices;
    for (const AdamW::Slice& at : call.slices) {
      slices.add(
          {View<float>(at.master), View<float>(at.exp_avg), View<float>(at.exp_avg_sq),
           View<float>(at.gradient), View<T>(at.rounded), static_cast<float>(1 - call.lr * at.weight_decay)},
          at.master.size());
    }
    launch(queue, adamw_kernel<T>, std::min(kMostAdamBlocks, slices.tiles()), slices.upload(queue),
           call.factor, rates);
  });
}

}  // namespace weft::cuda
