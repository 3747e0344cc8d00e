// FP8's e4m3 numbers (Micikevicius et al., 2022) and their scales. The CPU and the GPU both round by these
// functions, which need no FP8 instruction.
#pragma once

#include <cstdint>

namespace weft::inline core {

constexpr uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
constexpr float float_from(uint32_t bits) { return __builtin_bit_cast(float, bits); }

constexpr uint32_t kFloatNaN = 0x7fc00000;
constexpr uint32_t kE4m3NaN = 0x7f;

// To nearest, ties to even. What rounds beyond ±448 becomes NaN, since there is no infinity.
constexpr uint32_t to_e4m3(float value) {
  constexpr uint32_t kLeastNormal = 121U << 23;  // 2^-6
  const uint32_t bits = bits_of(value), exponent = bits & 0x7f800000U;
  const uint32_t binade = exponent < kLeastNormal ? kLeastNormal : exponent;
  // The sum's last place is an eighth of the binade, so the addition does the rounding.
  const uint32_t eighths = bits_of(float_from(bits & 0x7fffffffU) + float_from(binade + (20U << 23))) & 31U;
  const uint32_t code = ((binade - kLeastNormal) >> 20) + eighths;
  return (code < kE4m3NaN ? code : kE4m3NaN) | (bits >> 24 & 0x80U);
}

constexpr float from_e4m3(uint32_t bits) {
  const uint32_t code = bits & 0x7fU;
  const uint32_t normal = code == kE4m3NaN ? kFloatNaN : (code << 20) + (120U << 23);
  return float_from((code < 8 ? bits_of(static_cast<float>(code) * 0x1p-9F) : normal) | (bits & 0x80U) << 24);
}

// For a row whose largest magnitude has these bf16 bits: the least power of two, from 2^-100, that divides it
// down to 448 or less. A row of zeros gets 0, and one that is not finite NaN. The result's bits rise with the
// magnitude, so the scale of a row is the largest of its parts' scales.
constexpr uint32_t e4m3_scale_bits(uint32_t magnitude) {
  constexpr uint32_t kLeastExponent = 127 - 100 + 8;
  if (magnitude == 0) return 0;
  if (magnitude >= 0x7f80U) return kFloatNaN;
  const uint32_t exponent = (magnitude + 31) >> 7;  // 448 is 1.75·2^8, and anything above 1.75 carries.
  return ((exponent < kLeastExponent ? kLeastExponent : exponent) - 8) << 23;
}

// What the row is multiplied by.
constexpr float inverse_scale(float scale) {
  return bits_of(scale) == kFloatNaN ? scale : float_from((254U << 23) - bits_of(scale));
}

}  // namespace weft::inline core
