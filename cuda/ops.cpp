#include "cuda/ops.hpp"

#include "core/fp8.hpp"
#include "core/hopper_plan.hpp"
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
void scaled_matmul(const Queue& queue, const ScaledMatmul& call) {
  emulate_scaled_matmul(queue.device, call);
}
void attention(const Queue& queue, const Attention& call) { sm80::attention(queue, call); }
void attention_backward(const Queue& queue, const AttentionBackward& call) {
  sm80::attention_backward(queue, call);
}

Ops::Ops(const GpuOptions& options, int architecture) : cublas_(architecture) {
  const auto has = [&](HopperKernel kernel) {
    return architecture == hopper::kArchitecture && !options.without.contains(kernel);
  };
  add_gemms(options.gemm, has(HopperKernel::gemm));
  add_scaled_gemms(options.gemm, has(HopperKernel::fp8_gemm));
  if (has(HopperKernel::attention)) attention.add(kOnHopper, sm90::attention);
  if (has(HopperKernel::attention_backward)) attention_backward.add(kOnHopper, sm90::attention_backward);
  add_norms();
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

  if (choice != Gemm::weft) {
    matmul.add([](const Matmul& call) { return Cublas::supports(call); },
               [this](const Queue& queue, const Matmul& call) { cublas_.gemm(queue, call); });
  }

  // The library takes a launch for each expert, and sizes for which the host must wait. So only a request for
  // it gets that.
  matmul_group.add([choice](const GroupedMatmul& /*call*/) { return choice == Gemm::cublas; },
                   [this](const Queue& queue, const GroupedMatmul& call) {
                     std::vector<int32_t> bounds(call.offsets.size());
                     queue.device.download(call.offsets, bounds.data());
                     for (const Matmul& each : call.of_busy_experts(bounds)) matmul(queue, each);
                   });
}

void Ops::add_scaled_gemms(Gemm choice, bool on_hopper) {
  if (on_hopper) quantize.add([](const Quantize& /*call*/) { return true; }, sm90::quantize);
  // A dense wgrad is the library's, since only its exact sums have been timed on a card.
  const bool prefers_own = on_hopper && choice != Gemm::cublas;
  scaled_matmul.add(
      [=, this](const ScaledMatmul& call) {
        return choice != Gemm::weft && (call.is_wgrad() || !prefers_own) && cublas_.supports(call);
      },
      [this](const Queue& queue, const ScaledMatmul& call) { cublas_.scaled_gemm(queue, call); });
  // Whatever the choice, this takes what the library cannot, such as experts.
  scaled_matmul.add(
      [=](const ScaledMatmul& call) {
        return on_hopper && hopper::supports(call) && (prefers_own || !call.gemm.has_activation());
      },
      sm90::scaled_gemm);
  scaled_matmul.add([](const ScaledMatmul& call) { return call.gemm.has_activation(); },
                    [this](const Queue& queue, const ScaledMatmul& call) {
                      ScaledMatmul plain = call;
                      plain.gemm = call.gemm.without_activation();
                      scaled_matmul(queue, plain);
                      queue.device.run_activation_of(call.gemm);
                    });
}

void Ops::add_norms() {
  norm.add(kVectorized, vectorized::norm);
  norm_backward.add(kVectorized, vectorized::norm_backward);
  // No other kernel fuses RoPE.
  const auto has_rope = [](const auto& call) { return static_cast<bool>(call.rope.x); };
  const auto without_rope = [](auto call) {
    call.rope = {};
    return call;
  };
  norm.add(has_rope, [=, this](const Queue& queue, const Norm& call) {
    norm(queue, without_rope(call));
    rope(queue, call.rope);
  });
  norm_backward.add(has_rope, [=, this](const Queue& queue, const NormBackward& call) {
    rope(queue, call.rope);
    norm_backward(queue, without_rope(call));
  });
}

}  // namespace weft::cuda
