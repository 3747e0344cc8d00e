// The activation functions. A GEMM's epilogue and the separate kernels must give the same bits, so the
// arithmetic is spelled out in operations that the compiler may not fuse in different ways.
#pragma once

#include "cuda/kernels/common/element.cuh"

namespace weft::cuda {

// gelu_tanh(x) = x·sigmoid(x·(a + b·x²)). The card's own tanh would save an operation, but has only 11 bits.
constexpr float kGeluA = 1.5957691216F;
constexpr float kGeluB = 0.0713548163F;

// The factor s in f(x) = x·s.
WEFT_DEVICE float activation_gate(Activation activation, float x) {
  if (activation == Activation::relu) return x > 0 ? 1.0F : 0.0F;
  if (activation == Activation::gelu_erf) return __fmaf_rn(0.5F, erff(__fmul_rn(x, 0.70710678F)), 0.5F);
  const float z =
      activation == Activation::silu ? x : __fmul_rn(x, __fmaf_rn(kGeluB, __fmul_rn(x, x), kGeluA));
  return fast_reciprocal(__fadd_rn(1.0F, fast_exp2(__fmul_rn(fminf(-z, 80.0F), kLog2E))));
}

WEFT_DEVICE float activated(Activation activation, float x) {
  return __fmul_rn(x, activation_gate(activation, x));
}

WEFT_DEVICE float activation_slope(Activation activation, float x, float gate) {
  if (activation == Activation::relu) return gate;
  if (activation == Activation::gelu_erf) return __fmaf_rn(x * 0.39894228F, __expf(-0.5F * x * x), gate);
  if (activation == Activation::silu) return __fmaf_rn(__fmul_rn(x, gate), __fsub_rn(1.0F, gate), gate);
  const float dz = __fmaf_rn(3 * kGeluB, __fmul_rn(x, x), kGeluA);
  return __fmaf_rn(__fmul_rn(__fmul_rn(x, gate), __fsub_rn(1.0F, gate)), dz, gate);
}

WEFT_DEVICE float logistic(float x) { return activation_gate(Activation::silu, x); }

// An operation turns one value from each of kProducts places in a GEMM's result, then from kInputs other
// matrices, into kResults values. If it `kKeeps` the GEMM's result, that is stored too.
template <Activation Kind, bool Gated>
struct ActivationForward {  // x, or gate and up -> y
  static constexpr int kProducts = Gated ? 2 : 1, kInputs = 0, kResults = 1;
  static constexpr bool kKeeps = true;

  static WEFT_DEVICE void apply(const float* x, float* y) {
    y[0] = activated(Kind, x[0]);
    if constexpr (Gated) y[0] = __fmul_rn(y[0], x[1]);
  }
};

template <Activation Kind, bool Gated>
struct ActivationBackward {  // dy and x -> dx, or dy, gate and up -> dgate and dup
  static constexpr int kProducts = 1, kInputs = Gated ? 2 : 1, kResults = kInputs;
  static constexpr bool kKeeps = false;

  static WEFT_DEVICE void apply(const float* x, float* y) {
    const float gate = activation_gate(Kind, x[1]);
    y[0] = __fmul_rn(x[0], activation_slope(Kind, x[1], gate));
    if constexpr (Gated) {
      y[0] = __fmul_rn(y[0], x[2]);
      y[1] = __fmul_rn(x[0], __fmul_rn(x[1], gate));
    }
  }
};

// Applies an operation to the 8 elements that each row of four words holds.
template <class T, class Op>
WEFT_DEVICE void apply_to_eight(const uint32_t (*from)[4], uint32_t (*to)[4]) {
  constexpr int kOperands = Op::kProducts + Op::kInputs;
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    float x[2][kOperands], y[2][2];
#pragma unroll
    for (int i = 0; i < kOperands; ++i)
      x[0][i] = unpack_pair<T>(from[i][r]).x, x[1][i] = unpack_pair<T>(from[i][r]).y;
    Op::apply(x[0], y[0]);
    Op::apply(x[1], y[1]);
#pragma unroll
    for (int i = 0; i < Op::kResults; ++i) to[i][r] = pack_pair<T>(y[0][i], y[1][i]);
  }
}

}  // namespace weft::cuda
