// Kernels are compiled once for each instruction set: Highway includes each kernel file again and again, in
// the namespace HWY_NAMESPACE. A device picks one set of them when it is made. This header comes before
// Highway's.
#pragma once

// Every further target costs build time, and adds nothing that these kernels use. Scalable vectors (SVE, RVV)
// cannot be kept in arrays, as the register tiles are.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | WEFT_NEON_TARGETS | HWY_EMU128 | HWY_SCALAR))
#define WEFT_NEON_TARGETS (HWY_NEON | HWY_NEON << 1)  // Since Highway 1.0.4 the next bit is NEON without AES.

#include <array>
#include <cstdint>

#include "core/device.hpp"
#include "cpu/bf16_units.hpp"
#include "cpu/workers.hpp"

namespace weft::cpu {

enum class InstructionSet : uint8_t { avx512, avx2, neon, baseline };

// The members of Device, for one instruction set. Each is described there or in core/ops/ops.hpp.
struct Kernels {
  template <class... Args>
  using Kernel = void (*)(Workers&, const Args&...);

  Kernel<Tensor> zero;
  Kernel<Tensor, Tensor> copy;
  // Any number of GEMMs at once, which share their types and transposes and write to different places.
  Kernel<std::span<const Matmul>> gemms;
  Kernel<Bf16Unit, std::span<const Matmul>> bf16_gemms;
  // The device runs its GEMM ops through those two. In `attention_backward`, dk and dv are fp32 and added to.
#define WEFT_DECLARE(Op, name) Kernel<Op> name;
  WEFT_OPS(WEFT_DECLARE)
#undef WEFT_DECLARE
};

// Each fills in the kernels of one file.
void install_attention(InstructionSet set, Kernels& kernels);
void install_bf16_matmul(InstructionSet set, Kernels& kernels);
void install_elementwise(InstructionSet set, Kernels& kernels);
void install_experts(InstructionSet set, Kernels& kernels);
void install_matmul(InstructionSet set, Kernels& kernels);
void install_parameters(InstructionSet set, Kernels& kernels);
void install_reductions(InstructionSet set, Kernels& kernels);

}  // namespace weft::cpu

// Defines one of the above, from the function of the same name in each HWY_NAMESPACE.
#define WEFT_EXPORT_KERNELS(install)                                                                     \
  void install(InstructionSet set, Kernels& kernels) {                                                   \
    const std::array<void (*)(Kernels&), 4> versions{HWY_CHOOSE_AVX3(install), HWY_CHOOSE_AVX2(install), \
                                                     HWY_CHOOSE_NEON(install),                           \
                                                     &HWY_STATIC_DISPATCH(install)};                     \
    versions.at(static_cast<size_t>(set))(kernels);                                                      \
  }
