#include "cuda/ops.hpp"

#include "core/hopper_plan.hpp"
#include "cuda/cublas.hpp"
#include "cuda/kernels/common/launchers.hpp"
#include "cuda/kernels/sm80/launchers.hpp"
#include "cuda/kernels/sm90/launchers.hpp"

namespace weft::cuda {
namespace {

constexpr auto kOnHopper = [](const auto& call) { return hopper::supports(call); };
constexpr auto kVectorized = [](const auto& call) { return vectorized::supports(call); };

}  // namespace

void matmul(const Queue& queue, const Matmul& call) { sm80::gemm(queue, call); }
void matmul_group(const Queue& queue, const GroupedMatmul& call) { sm80::grouped_gemm(queue, call); }
void attention(const Queue& queue, const Attention& call) { sm80::attention(queue, call); }
void attention_backward(const Queue& queue, const AttentionBackward& call) {
  sm80::attention_backward(queue, call);
}

Ops::Ops(const GpuOptions& options, int architecture) {
  const auto has = [&](HopperKernel kernel) {
    return architecture == hopper::kArchitecture && !options.without.contains(kernel);
  };
  add_gemms(options.gemm, has(HopperKernel::gemm));
  if (has(HopperKernel::attention)) attention.add(kOnHopper, sm90::attention);
  if (has(HopperKernel::attention_backward)) attention_backward.add(kOnHopper, sm90::attention_backward);
  norm.add(kVectorized, vectorized::norm);
  norm_backward.add(kVectorized, vectorized::norm_backward);
  activate.add(kVectorized, vectorized::activate);
  activate_backward.add(kVectorized, vectorized::activate_backward);
  rope.add(kVectorized, vectorized::rope);
  cross_entropy.add(kVectorized, vectorized::cross_entropy);
  add_column_sums.add(kVectorized, vectorized::add_column_sums);

  // Last comes the kernel that takes any call.
#define WEFT_ADD(Op, name) name.add([](const Op&) { return true; }, cuda::name);
  WEFT_OPS(WEFT_ADD)
#undef WEFT_ADD
}

void Ops::add_gemms(Gemm choice, bool on_hopper) {
  if (on_hopper && choice != Gemm::cublas) {
    matmul.add(kOnHopper, sm90::gemm);
    matmul_group.add(kOnHopper, sm90::grouped_gemm);
  }

  // No other kernel fuses an activation. cuBLASLt's own would see the sum before it is rounded, which
  // recomputation could not repeat.
  matmul.add(&Matmul::has_activation, [this](const Queue& queue, const Matmul& call) {
    matmul(queue, call.without_activation());
    queue.device.run_activation_of(call);
  });
  matmul_group.add([](const GroupedMatmul& call) { return call.all.has_activation(); },
                   [this](const Queue& queue, const GroupedMatmul& call) {
                     matmul_group(queue, {call.all.without_activation(), call.offsets});
                     queue.device.run_activation_of(call.all);
                   });

  if (choice != Gemm::weft) matmul.add(cublas_supports, make_cublas_gemm());

  // One launch for all experts beats the library's one for each, so only a request for it gets that.
  matmul_group.add([choice](const GroupedMatmul& /*call*/) { return choice == Gemm::cublas; },
                   [this](const Queue& queue, const GroupedMatmul& call) {
                     for (const Matmul& each : call.of_busy_experts()) matmul(queue, each);
                   });
}

}  // namespace weft::cuda
