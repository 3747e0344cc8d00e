// The short causal convolution of a delta net.
#include "cuda/kernels/common/grid.cuh"

namespace weft::cuda {
namespace {

constexpr int kConvTokens = 4;  // For each thread. They share its reads of the weights, which are strided.

// Whether a token reads the one that is `distance` before it.
WEFT_DEVICE bool conv_reaches(const View<int32_t>& positions, int64_t token, int distance) {
  return token < positions.rows && distance <= token && distance <= positions(token, 0);
}

template <class T>
__global__ void causal_conv_kernel(View<T> x, View<T> weight, View<int32_t> positions, View<T> y,
                                   bool is_dgrad) {
  for_each_run(ceil_div(x.rows, int64_t{kConvTokens}), x.cols, [&](int64_t strip, int64_t col) {
    Run sums[kConvTokens] = {};
#pragma unroll 1
    for (int distance = 0; distance < weight.cols; ++distance) {
      Run tap;
      each([&](int i) {
        tap.at[i] = col + i < x.cols ? static_cast<float>(weight(col + i, weight.cols - 1 - distance)) : 0;
      });
      each<kConvTokens>([&](int t) {
        const int64_t token = strip * kConvTokens + t,
                      source = is_dgrad ? token + distance : token - distance;
        if (!conv_reaches(positions, max(token, source), distance)) return;
        const Run run = x.load(source, col);
        each([&](int i) { sums[t].at[i] += tap.at[i] * run.at[i]; });
      });
    }
    each<kConvTokens>([&](int t) {
      if (strip * kConvTokens + t < x.rows) y.store(strip * kConvTokens + t, col, sums[t]);
    });
  });
}

// partials: [shares of the tokens, channels·taps]
template <class T>
__global__ void causal_conv_wgrad_kernel(View<T> x, View<T> dy, View<int32_t> positions, View<float> partials,
                                         int taps) {
  constexpr int64_t kTokens = CausalConvWgrad::kGpuTokens;
  for_each_run(partials.rows * taps, x.cols, [&](int64_t share_tap, int64_t col) {
    const int64_t share = share_tap / taps;
    const int tap = static_cast<int>(share_tap - share * taps), distance = taps - 1 - tap;
    Run sum{};
    for (int64_t token = share * kTokens; token < min(x.rows, (share + 1) * kTokens); ++token) {
      if (!conv_reaches(positions, token, distance)) continue;
      const Run input = x.load(token - distance, col), gradient = dy.load(token, col);
      each([&](int i) { sum.at[i] += input.at[i] * gradient.at[i]; });
    }
    each([&](int i) {
      if (col + i < x.cols) partials(share, (col + i) * taps + tap) = sum.at[i];
    });
  });
}

}  // namespace

void causal_conv(const Queue& queue, const CausalConv& call) {
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, causal_conv_kernel<T>, blocks_for_runs(ceil_div(call.x.rows, kConvTokens), call.x.cols),
           call.x, call.weight, call.positions, call.y, call.is_dgrad);
  });
}

void causal_conv_wgrad(const Queue& queue, const CausalConvWgrad& call) {
  if (call.x.size() == 0) return;
  const Tensor partials =
      queue.workspace(call.workspace({DeviceKind::cuda}))
          .reshape(ceil_div(call.x.rows, CausalConvWgrad::kGpuTokens), call.dweight.size());
  with_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, causal_conv_wgrad_kernel<T>,
           blocks_for_runs(partials.rows * call.dweight.cols, call.x.cols), call.x, call.dy, call.positions,
           partials, call.dweight.cols);
  });
  add_column_sums(queue, {partials, call.dweight.flat()});
}

}  // namespace weft::cuda
