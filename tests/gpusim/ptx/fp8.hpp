// FP8 as Hopper treats it, for cvt, for wgmma and for the stand-in cuBLASLt.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace weft::gpusim {

// A sign, four bits of exponent with a bias of 7, and three of fraction. It has no infinity, and one NaN.
inline float widen_e4m3(uint8_t bits) {
  static const std::array<float, 128> magnitudes = [] {
    std::array<float, 128> table{};
    for (int code = 0; code < 127; ++code)
      table.at(code) = code < 8 ? std::ldexp(static_cast<float>(code), -9)
                                : std::ldexp(static_cast<float>(8 + code % 8), code / 8 - 10);
    table.back() = NAN;
    return table;
  }();
  return bits < 128 ? magnitudes[bits] : -magnitudes[bits - 128];
}

// To nearest, ties to even, and to ±448 from beyond.
inline uint8_t narrow_to_finite_e4m3(float value) {
  if (std::isnan(value)) return 0x7f;
  const float magnitude = std::fmin(std::fabs(value), 448.0F);
  const int exponent = std::ilogb(std::fmax(magnitude, 0x1p-6F));
  const auto eighths = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 3 - exponent)));
  return static_cast<uint8_t>((std::signbit(value) ? 128 : 0) + 8 * (exponent + 6) + eighths);
}

// After each 32 terms, Hopper keeps about 14 bits of a running sum (DeepSeek-V3's report, section 3.3.2).
inline float cut_to_fp8_sum(float sum) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(sum) & ~0x3FFU);
}

}  // namespace weft::gpusim
