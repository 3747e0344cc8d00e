// Element types, and conversion between them on the host.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace weft::inline core {

// Weights and activations are fp32, bf16 or fp16. i32 holds indices, fp64 a step's few totals, e4m3 the
// operands of FP8 GEMMs, and i64 gradients in fixed point.
enum class DType : uint8_t { fp32, bf16, fp16, fp64, i32, e4m3, i64 };

// As `train.precision` names it.
struct Precision {
  DType compute_type = DType::fp32;
  bool fp8 = false;  // The blocks' GEMMs take e4m3 operands. The compute type is then bf16.
};

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::e4m3:
      return 1;
    case DType::bf16:
    case DType::fp16:
      return 2;
    case DType::fp32:
    case DType::i32:
      return 4;
    case DType::fp64:
    case DType::i64:
      return 8;
  }
  __builtin_unreachable();
}

std::string_view name_of(DType dtype);
inline std::string_view name_of(Precision precision) {
  return precision.fp8 ? "fp8" : name_of(precision.compute_type);
}

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
float from_fp16(uint16_t bits);

// Both round to nearest, ties to even, and keep infinities and NaNs.
inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<uint16_t>((bits >> 16) | 0x40U);
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}
uint16_t to_fp16(float value);

// Between fp32 and `count` elements of fp32, bf16 or fp16, which need not be aligned.
void widen(const void* from, DType dtype, float* to, int64_t count);
void narrow(const float* from, void* to, DType dtype, int64_t count);

}  // namespace weft::inline core
