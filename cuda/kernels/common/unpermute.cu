// Mixing the experts' rows into their tokens. Each token gathers its own, so no two threads add to one place.
#include "cuda/kernels/common/grid.cuh"

namespace weft::cuda {
namespace {

template <class T>
__global__ void unpermute_kernel(View<T> rows, View<int32_t> slots, View<float> weights, View<T> addend,
                                 View<T> y) {
  for_each_run(y.rows, y.cols, [&](int64_t token, int64_t col) {
    Run sum{};
    const auto add = [&](float weight, const Run& term) {
      each([&](int i) { sum.at[i] += weight * term.at[i]; });
    };
#pragma unroll 2
    for (int j = 0; j < slots.cols; ++j) {
      add(weights ? weights(token, j) : 1.0F, rows.load(slots(token, j), col));
    }
    if (addend) add(1.0F, addend.load(token, col));
    y.store(token, col, sum);
  });
}

// A warp takes one choice of one token. Neighbouring warps share the token, and so its dy in the cache.
template <class T>
__global__ void unpermute_backward_kernel(View<T> rows, View<int32_t> slots, View<float> weights, View<T> dy,
                                          View<T> drows, View<float> dweights) {
  for_each_warp_row(slots.rows * slots.cols, [&](int64_t choice) {
    const int64_t token = choice / slots.cols, slot = slots.data[choice];
    const float weight = weights.data[choice];
    float dot = 0;
    for (int64_t col = lane_index() * kRun; col < dy.cols; col += kWarpSize * kRun) {
      const Run row = rows.load(slot, col);
      Run gradient = dy.load(token, col);
      each([&](int i) {
        dot += row.at[i] * gradient.at[i];
        gradient.at[i] *= weight;
      });
      drows.store(slot, col, gradient);
    }
    dot = warp_sum(dot);
    if (lane_index() == 0) dweights.data[choice] = dot;
  });
}

}  // namespace

void unpermute(const Queue& queue, const Unpermute& call) {
  with_type(call.y.dtype, [&]<class T>(T) {
    launch(queue, unpermute_kernel<T>, blocks_for_runs(call.y.rows, call.y.cols), call.rows, call.slots,
           call.weights, call.addend, call.y);
  });
}

void unpermute_backward(const Queue& queue, const UnpermuteBackward& call) {
  with_type(call.dy.dtype, [&]<class T>(T) {
    launch(queue, unpermute_backward_kernel<T>, ceil_div(call.slots.size(), kBlockWarps), call.rows,
           call.slots, call.weights, call.dy, call.drows, call.dweights);
  });
}

}  // namespace weft::cuda
