// FP8 as the tensor cores treat it, for wgmma and for the stand-in cuBLASLt.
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

// After each 32 terms, Hopper keeps about 14 bits of a running sum (DeepSeek-V3's report, section 3.3.2).
inline float cut_to_fp8_sum(float sum) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(sum) & ~0x3FFU);
}

}  // namespace weft::gpusim
