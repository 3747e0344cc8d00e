#include "core/dtype.hpp"

#include <Eigen/Core>

#include <array>
#include <cstring>

#include "base/error.hpp"

namespace weft::inline core {

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, 7> names{"fp32", "bf16", "fp16", "fp64", "i32", "e4m3", "i64"};
  return names.at(static_cast<size_t>(dtype));
}

float from_fp16(uint16_t bits) { return static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(bits)); }
uint16_t to_fp16(float value) { return Eigen::numext::bit_cast<uint16_t>(Eigen::half(value)); }

void widen(const void* from, DType dtype, float* to, int64_t count) {
  if (dtype == DType::fp32) {
    if (count > 0) std::memcpy(to, from, count * sizeof(float));
    return;
  }
  WEFT_ASSERT(size_of(dtype) == 2);
  for (int64_t i = 0; i < count; ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(from) + 2 * i, 2);
    to[i] = dtype == DType::bf16 ? from_bf16(bits) : from_fp16(bits);
  }
}

void narrow(const float* from, void* to, DType dtype, int64_t count) {
  if (dtype == DType::fp32) {
    if (count > 0) std::memcpy(to, from, count * sizeof(float));
    return;
  }
  WEFT_ASSERT(size_of(dtype) == 2);
  for (int64_t i = 0; i < count; ++i) {
    const uint16_t bits = dtype == DType::bf16 ? to_bf16(from[i]) : to_fp16(from[i]);
    std::memcpy(static_cast<char*>(to) + 2 * i, &bits, 2);
  }
}

}  // namespace weft::inline core
