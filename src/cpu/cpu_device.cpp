// Hands each call to the kernels of the chosen instruction set.
#include "cpu/cpu_device.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/host_memory.hpp"
// After dispatch.hpp, which chooses the targets.
#include <hwy/targets.h>

namespace weft {
namespace {

using cpu::InstructionSet;

struct Target {
  InstructionSet set;
  std::string name;
  int64_t highway_bit;
  std::optional<cpu::Bf16Unit> bf16_unit;

  Target with(const cpu::Bf16Unit& unit) const { return {set, name + " + " + unit.name, highway_bit, unit}; }
};

std::vector<Target> vector_targets() {
  std::vector<Target> targets{{InstructionSet::avx512, "AVX-512", HWY_AVX3},
                              {InstructionSet::avx2, "AVX2", HWY_AVX2},
                              {InstructionSet::neon, "NEON", HWY_NEON}};
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  std::erase_if(targets, [&](const Target& target) { return (target.highway_bit & usable) == 0; });
  targets.push_back({InstructionSet::baseline, "baseline", HWY_STATIC_TARGET});
  return targets;
}

std::vector<Target> usable_targets() {
  const std::vector<Target> plain = vector_targets();
  std::vector<Target> targets;
  for (const cpu::Bf16Unit& unit : cpu::bf16_units()) targets.push_back(plain.front().with(unit));
  targets.insert(targets.end(), plain.begin(), plain.end());
  return targets;
}

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, const Target& target)
      : Device(std::make_unique<cpu::HostMemory>()),
        workers_(threads),
        instruction_set_(target.name),
        bf16_unit_(target.bf16_unit) {
    for (const auto install :
         {cpu::install_attention, cpu::install_bf16_matmul, cpu::install_elementwise, cpu::install_experts,
          cpu::install_matmul, cpu::install_parameters, cpu::install_reductions}) {
      install(target.set, kernels_);
    }
  }

  std::string description() const override {
    const int threads = workers_.threads();
    return fmt::format("cpu ({}, {} thread{})", instruction_set_, threads, threads == 1 ? "" : "s");
  }
  DeviceModel model() const override { return {}; }

  void upload(const void* host, const Tensor& to) override {
    copy(Tensor::borrow(const_cast<void*>(host), to.dtype, to.rows, to.cols), to);
  }
  void download(const Tensor& from, void* host) override {
    copy(from, Tensor::borrow(host, from.dtype, from.rows, from.cols));
  }
  void synchronize() override {}

  void zero(const Tensor& x) override { kernels_.zero(workers_, x); }
  void copy(const Tensor& from, const Tensor& to) override { kernels_.copy(workers_, from, to); }
#define WEFT_DEFINE(Op, name) \
  void name(const Op& call) override { run(call, kernels_.name); }
  WEFT_OPS(WEFT_DEFINE)
#undef WEFT_DEFINE

 private:
  template <class Op>
  void run(const Op& call, cpu::Kernels::Kernel<Op> kernel) {
    WEFT_ASSERT(kernel != nullptr);
    kernel(workers_, call);
  }
  void run(const Matmul& call, cpu::Kernels::Kernel<Matmul> /*none*/) {
    // The kernels fuse an activation that has no gate.
    if (call.activated && call.activated.cols == call.c.cols) return multiply({&call, 1});
    const Matmul plain = call.without_activation();
    multiply({&plain, 1});
    run_activation_of(call);
  }
  void run(const GroupedMatmul& call, cpu::Kernels::Kernel<GroupedMatmul> /*none*/) {
    multiply(call.of_busy_experts());
    run_activation_of(call.all);
  }

  void run(const AttentionBackward& call, cpu::Kernels::Kernel<AttentionBackward> add_gradients) {
    // Many tasks add to a key's gradients, which must be rounded only once.
    const bool rounds = call.dk.dtype != DType::fp32;
    AttentionBackward sums = call;
    for (Tensor* sum : {&sums.dk, &sums.dv}) {
      if (rounds) *sum = allocate(DType::fp32, sum->rows, sum->cols, Purpose::workspace);
      if (!call.accumulate) zero(*sum);
    }
    add_gradients(workers_, sums);
    if (rounds) {
      copy(sums.dk, call.dk);
      copy(sums.dv, call.dv);
    }
  }

  void multiply(std::span<const Matmul> calls) {
    if (calls.empty()) return;
    if (bf16_unit_ && calls.front().a.dtype == DType::bf16) {
      kernels_.bf16_gemms(workers_, *bf16_unit_, calls);
    } else {
      kernels_.gemms(workers_, calls);
    }
  }

  cpu::Workers workers_;
  cpu::Kernels kernels_{};
  std::string instruction_set_;
  std::optional<cpu::Bf16Unit> bf16_unit_;
};

}  // namespace

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const Target& target : usable_targets()) names.emplace_back(target.name);
  return names;
}

std::unique_ptr<Device> make_cpu_device(int threads, const std::string& instruction_set) {
  WEFT_ASSERT(threads >= 1);
  for (const Target& target : usable_targets()) {
    if (instruction_set.empty() || instruction_set == target.name) {
      return std::make_unique<CpuDevice>(threads, target);
    }
  }
  refuse("this processor has no instruction set \"{}\"; use one of: {}", instruction_set,
         fmt::join(cpu_instruction_sets(), ", "));
}

std::unique_ptr<Device> make_cpu_device(int threads, const cpu::Bf16Unit& unit) {
  WEFT_ASSERT(threads >= 1);
  return std::make_unique<CpuDevice>(threads, vector_targets().front().with(unit));
}

}  // namespace weft
