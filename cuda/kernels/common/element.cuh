// The words that all kernels share: element types, typed views, runs of eight, and reductions over a warp.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <concepts>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/assert.hpp"
#include "core/ops/ops.hpp"

#define WEFT_DEVICE __device__ __forceinline__

namespace weft::cuda {

using bf16 = __nv_bfloat16;
using fp16 = __half;

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xffffffffU;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLog2E = 1.4426950408889634F;
constexpr float kLn2 = 0.6931471805599453F;

// Two ints stay in 32 bits, where a division takes a fraction of the instructions.
using weft::ceil_div;
template <std::same_as<int> Int>
constexpr Int ceil_div(Int count, Int divisor) {
  return (count + divisor - 1) / divisor;
}

WEFT_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
WEFT_DEVICE int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }

WEFT_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// One instruction each, within 2 ulp, with subnormal numbers flushed to zero. The library's functions add a
// range check and a slow path.
WEFT_DEVICE float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}
WEFT_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Calls `action` with a value of the C++ type of `dtype`, which is bf16 or fp16.
template <class Action>
void with_16_bit_type(DType dtype, const Action& action) {
  WEFT_ASSERT(dtype == DType::fp16 || dtype == DType::bf16);
  dtype == DType::fp16 ? action(fp16{}) : action(bf16{});
}

// The same for those and fp32.
template <class Action>
void with_type(DType dtype, const Action& action) {
  dtype == DType::fp32 ? action(float{}) : with_16_bit_type(dtype, action);
}

// Calls action(std::integral_constant) for the one of `Choices` that equals `value`.
template <auto... Choices, class Value, class Action>
void with_constant(Value value, const Action& action) {
  ((value == Choices ? action(std::integral_constant<decltype(Choices), Choices>{}) : void()), ...);
}

template <class T>
WEFT_DEVICE T from_float(float value) {
  return static_cast<T>(value);
}

// Two 16-bit elements in a word, the first in its low half.
template <class T>
WEFT_DEVICE uint32_t pack_pair(float low, float high) {
  uint32_t pair;
  if constexpr (std::is_same_v<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}
template <class T>
WEFT_DEVICE float2 unpack_pair(uint32_t pair) {
  if constexpr (std::is_same_v<T, bf16>) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
  } else {
    return __half22float2(__halves2half2(__ushort_as_half(pair), __ushort_as_half(pair >> 16)));
  }
}

// Eight neighbours in a row: one 16-byte access in a 16-bit type, and two in fp32.
constexpr int kRun = 8;
struct Run {
  float at[kRun];
};

// Calls body(i) for each element of a run, or up to another count, unrolled.
template <int Count = kRun, class Body>
WEFT_DEVICE void each(const Body& body) {
#pragma unroll
  for (int i = 0; i < Count; ++i) body(i);
}

// A Tensor as a kernel argument.
template <class T>
struct View {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;
  bool aligned = false;  // Every row starts on 16 bytes.

  View() = default;
  explicit View(const Tensor& tensor)
      : data(tensor.as<T>()),
        rows(tensor.rows),
        cols(tensor.cols),
        stride(tensor.stride),
        aligned(reinterpret_cast<uintptr_t>(data) % 16 == 0 && (rows <= 1 || stride * sizeof(T) % 16 == 0)) {}

  __host__ __device__ explicit operator bool() const { return data != nullptr; }
  WEFT_DEVICE T& operator()(int64_t row, int64_t col) const { return data[row * stride + col]; }

  // The first `count` elements, at most a run, from (row, col); the others are zero.
  WEFT_DEVICE Run load(int64_t row, int64_t col, int64_t count) const {
    const T* from = &(*this)(row, col);
    Run run;
    if (is_whole_run(from, count)) {
      const Packed packed = *reinterpret_cast<const Packed*>(from);
#pragma unroll
      for (int i = 0; i < kRun; ++i) run.at[i] = static_cast<float>(packed.at[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kRun; ++i) run.at[i] = i < count ? static_cast<float>(from[i]) : 0.0F;
    }
    return run;
  }
  WEFT_DEVICE Run load(int64_t row, int64_t col) const { return load(row, col, cols - col); }

  WEFT_DEVICE void store(int64_t row, int64_t col, const Run& run, int64_t count) const {
    T* to = &(*this)(row, col);
    Packed packed;
#pragma unroll
    for (int i = 0; i < kRun; ++i) packed.at[i] = from_float<T>(run.at[i]);
    if (is_whole_run(to, count)) {
      // nvcc would merge a plain assignment with the branch below, and store element by element.
      uint4 pieces[sizeof(Packed) / 16];
      memcpy(pieces, &packed, sizeof packed);
#pragma unroll
      for (size_t i = 0; i < sizeof(Packed) / 16; ++i) __stwb(reinterpret_cast<uint4*>(to) + i, pieces[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (i < count) to[i] = packed.at[i];
      }
    }
  }
  WEFT_DEVICE void store(int64_t row, int64_t col, const Run& run) const { store(row, col, run, cols - col); }

 private:
  struct alignas(16) Packed {
    T at[kRun];
  };
  static WEFT_DEVICE bool is_whole_run(const T* first, int64_t count) {
    return count >= kRun && reinterpret_cast<uintptr_t>(first) % 16 == 0;
  }
};

// Over each aligned group of `Lanes` lanes. All of them get the same bits.
template <int Lanes = kWarpSize, class T>
WEFT_DEVICE T warp_sum(T value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

template <int Lanes = kWarpSize>
WEFT_DEVICE float warp_max(float value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

}  // namespace weft::cuda
