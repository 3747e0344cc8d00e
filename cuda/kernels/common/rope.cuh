// RoPE's arithmetic. Its own kernels and the norms that run it too must give the same bits, so the roundings
// are spelled out.
#pragma once

#include "cuda/kernels/common/pack.cuh"

namespace weft::cuda {

// Eight pairs of a head: `low` from its first half, and `high` from its second.
WEFT_DEVICE void rotate(Run& low, Run& high, const Run& cosines, const Run& sines, float sign) {
  each([&](int i) {
    const float a = low.at[i], b = high.at[i], sine = sign * sines.at[i];
    low.at[i] = __fmaf_rn(a, cosines.at[i], __fmul_rn(b, -sine));
    high.at[i] = __fmaf_rn(b, cosines.at[i], __fmul_rn(a, sine));
  });
}

namespace vectorized {

// A `Rope` as a kernel argument, for a thread that holds two paired packs.
struct Rotator {
  struct Angles {
    Run cosines, sines;
  };

  View<float> table;
  const int32_t* positions;
  float sign;

  explicit Rotator(const Rope& call)
      : table(call.table), positions(call.positions.as<int32_t>()), sign(call.inverse ? -1.0F : 1.0F) {}

  WEFT_DEVICE int position_of(int token) const { return __ldg(positions + token); }
  WEFT_DEVICE Angles angles(int position, int first_pair) const {
    const float* cosines = &table(position, first_pair);
    return {load_floats(cosines), load_floats(cosines + table.cols / 2)};
  }
  template <class T>
  WEFT_DEVICE void apply(Pack (&packs)[2], const Angles& angles) const {
    Run low = widen<T>(packs[0]), high = widen<T>(packs[1]);
    rotate(low, high, angles.cosines, angles.sines, sign);
    packs[0] = narrow<T>(low), packs[1] = narrow<T>(high);
  }
};

}  // namespace vectorized
}  // namespace weft::cuda
