// The short causal convolution of a delta net.
#include <algorithm>
#include <vector>

#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/convolution.cpp"
#include <hwy/foreach_target.h>

#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// The taps that reach a token: its own, and one for each earlier token of its document.
int64_t reach_of(const Tensor& positions, int64_t token, int64_t taps) {
  return std::min({taps, token + 1, int64_t{positions.as<int32_t>()[token]} + 1});
}

}  // namespace

void causal_conv(Workers& workers, const CausalConv& call) {
  const int64_t channels = call.x.cols, taps = call.weight.cols, stride = round_up(channels, kLanes);
  auto* by_distance = workers.partials<float>(taps * stride);
  std::fill_n(by_distance, taps * stride, 0.0F);
  std::vector<float> own(taps);
  for (int64_t channel = 0; channel < channels; ++channel) {
    widen(Row(call.weight, channel).data(), call.weight.dtype, own.data(), taps);
    for (int64_t tap = 0; tap < taps; ++tap) by_distance[(taps - 1 - tap) * stride + channel] = own[tap];
  }
  workers.for_rows(call.x.rows, channels * taps, [&](int64_t token) {
    int64_t count = call.is_dgrad ? 1 : reach_of(call.positions, token, taps);
    while (call.is_dgrad && token + count < call.x.rows &&
           count < reach_of(call.positions, token + count, taps))
      ++count;
    const int64_t step = call.is_dgrad ? 1 : -1;
    const Row y(call.y, token);
    for_lanes(channels, [&](Lanes at) WEFT_INLINE {
      Floats sum = splat(0);
      for (int64_t distance = 0; distance < count; ++distance)
        sum = hn::MulAdd(load(by_distance + distance * stride + at.first),
                         Row(call.x, token + step * distance)[at], sum);
      y.set(at, sum);
    });
  });
}

// A task takes some channels of all the tokens.
void causal_conv_wgrad(Workers& workers, const CausalConvWgrad& call) {
  constexpr int64_t kChannels = 256;
  const int64_t taps = call.dweight.cols;
  workers.run(ceil_div(call.x.cols, kChannels), taps * kChannels, [&](int64_t task, float* sums) {
    const int64_t first = task * kChannels, count = std::min(kChannels, call.x.cols - first);
    std::fill_n(sums, taps * kChannels, 0.0F);
    for (int64_t token = 0; token < call.x.rows; ++token) {
      const Row dy(call.dy, token, first);
      for (int64_t distance = reach_of(call.positions, token, taps); distance-- > 0;) {
        const Row x(call.x, token - distance, first);
        float* sum = sums + (taps - 1 - distance) * kChannels;
        for_lanes(count, [&](Lanes at) WEFT_INLINE {
          store(hn::MulAdd(dy[at], x[at], load(sum + at.first)), sum + at.first);
        });
      }
    }
    float* dweight = call.dweight.as<float>() + first * taps;
    for (int64_t i = 0; i < count * taps; ++i) dweight[i] += sums[i % taps * kChannels + i / taps];
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
