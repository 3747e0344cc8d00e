// The activation functions. A product's epilogue and the separate kernel must give the same bits, so the
// arithmetic is spelled out in operations that the compiler may not fuse in different ways.
#pragma once

#include "core/kernels.hpp"

namespace weft::cuda {

// gelu_tanh(x) = x·sigmoid(x·(a + b·x²))
constexpr float kGeluA = 1.5957691216F;
constexpr float kGeluB = 0.0713548163F;

// The factor s in f(x) = x·s.
__device__ __forceinline__ float activation_gate(Activation activation, float x) {
  if (activation == Activation::relu) return x > 0 ? 1.0F : 0.0F;
  if (activation == Activation::gelu_erf) return __fmaf_rn(0.5F, erff(__fmul_rn(x, 0.70710678F)), 0.5F);
  const float z =
      activation == Activation::silu ? x : __fmul_rn(x, __fmaf_rn(kGeluB, __fmul_rn(x, x), kGeluA));
  return __fdividef(1.0F, __fadd_rn(1.0F, __expf(fminf(-z, 80.0F))));
}

__device__ __forceinline__ float activated(Activation activation, float x) {
  return __fmul_rn(x, activation_gate(activation, x));
}

__device__ __forceinline__ float activation_slope(Activation activation, float x, float gate) {
  if (activation == Activation::relu) return gate;
  if (activation == Activation::gelu_erf) return gate + x * 0.39894228F * __expf(-0.5F * x * x);
  const float dz = activation == Activation::silu ? 1.0F : kGeluA + 3 * kGeluB * x * x;
  return gate + x * gate * (1 - gate) * dz;
}

}  // namespace weft::cuda
