// The endings of GEMMs, for the cases of 16-bit and of FP8 operands alike.
#pragma once

#include "check/case_list.hpp"

namespace weft::check {

enum class Follows : uint8_t { nothing, activation, activation_backward };

struct Epilogue {
  const char* name = "plain";
  bool bias = false;
  Optional addend = Optional::none;
  bool fp32_output = false;
  Follows follows = Follows::nothing;
  Activation activation = Activation::gelu_tanh;
  bool gated = false;
};

inline constexpr Epilogue kPlain;
inline constexpr Epilogue kAccumulate{
    .name = "added to fp32", .addend = Optional::in_place, .fp32_output = true};
inline constexpr Epilogue kResidual{.name = "bias and addend", .bias = true, .addend = Optional::separate};
inline constexpr Epilogue kGelu{.name = "bias and gelu_tanh", .bias = true, .follows = Follows::activation};
inline constexpr Epilogue kInPlace{.name = "in place", .addend = Optional::in_place};
inline constexpr Epilogue kIntoFp32{.name = "into fp32", .fp32_output = true};
inline constexpr Epilogue kGeluBackward{.name = "gelu_tanh backward",
                                        .follows = Follows::activation_backward};
inline constexpr Epilogue kSwiglu{
    .name = "SwiGLU", .follows = Follows::activation, .activation = Activation::silu, .gated = true};
inline constexpr Epilogue kSwigluBackward{.name = "SwiGLU backward",
                                          .follows = Follows::activation_backward,
                                          .activation = Activation::silu,
                                          .gated = true};

// `call` has its a and b. This gives it a c of that shape and the ending's operands, has `multiply` run it,
// and checks what it wrote. `product` is one element of a·b.
void check_gemm(Trial& trial, Matmul call, Shape shape, const Epilogue& epilogue,
                const std::function<void(const Matmul&)>& multiply,
                const std::function<Sum(int64_t row, int64_t col)>& product);

}  // namespace weft::check
