// A device for each instruction set, which hands each call to that set's kernels, and the choice among them.
#include "cpu/cpu_device.hpp"

#include <fmt/ranges.h>

#include <optional>
#include <span>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "core/fp8.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/host_memory.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/cpu_device.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

namespace weft::cpu::HWY_NAMESPACE {

// The kernels. An op that lacks its own does not link, but for the GEMM ops, which go through the last two.
#define WEFT_DECLARE(Op, name) void name(Workers& workers, const Op& call);
WEFT_OPS(WEFT_DECLARE)
#undef WEFT_DECLARE
void zero(Workers& workers, const Tensor& x);
void copy(Workers& workers, const Tensor& from, const Tensor& to);
// Any number of GEMMs at once, which share their types and transposes and write to different places.
void gemms(Workers& workers, std::span<const Matmul> calls);
void bf16_gemms(Workers& workers, const Bf16Unit& unit, std::span<const Matmul> calls);

namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, std::string instruction_set, std::optional<Bf16Unit> bf16_unit)
      : Device(std::make_unique<HostMemory>()),
        workers_(threads),
        instruction_set_(std::move(instruction_set)),
        bf16_unit_(bf16_unit) {}

  std::string description() const override {
    return fmt::format("cpu ({}, {})", instruction_set_, count_of(workers_.threads(), "thread"));
  }
  DeviceModel model() const override { return {}; }

  void upload(const void* host, const Tensor& to) override {
    copy(Tensor::borrow(const_cast<void*>(host), to.dtype, to.rows, to.cols), to);
  }
  void download(const Tensor& from, void* host) override {
    copy(from, Tensor::borrow(host, from.dtype, from.rows, from.cols));
  }
  void synchronize() override {}

  void zero(const Tensor& x) override { HWY_NAMESPACE::zero(workers_, x); }
  void copy(const Tensor& from, const Tensor& to) override { HWY_NAMESPACE::copy(workers_, from, to); }
#define WEFT_DEFINE(Op, name)                                                 \
  void name(const Op& call) override {                                        \
    run(call, [this](const auto& op) { HWY_NAMESPACE::name(workers_, op); }); \
  }
  WEFT_OPS(WEFT_DEFINE)
#undef WEFT_DEFINE

 private:
  void run(const auto& call, const auto& kernel) { kernel(call); }
  void run(const Matmul& call, const auto& /*none*/) {
    // The kernels fuse an activation that has no gate.
    if (call.activated && call.activated.cols == call.c.cols) return multiply({&call, 1});
    const Matmul plain = call.without_activation();
    multiply({&plain, 1});
    run_activation_of(call);
  }
  void run(const GroupedMatmul& call, const auto& /*none*/) {
    multiply(call.of_busy_experts({call.offsets.as<int32_t>(), static_cast<size_t>(call.offsets.size())}));
    run_activation_of(call.all);
  }
  void run(const ScaledMatmul& call, const auto& /*none*/) { emulate_scaled_matmul(*this, call); }

  void run(const AttentionBackward& call, const auto& add_gradients) {
    // Many tasks add to a key's gradients, which must be rounded only once.
    const bool rounds = call.dk.dtype != DType::fp32;
    AttentionBackward sums = call;
    for (Tensor* sum : {&sums.dk, &sums.dv}) {
      if (rounds) *sum = allocate(DType::fp32, sum->rows, sum->cols, Purpose::workspace);
      if (!call.accumulate) zero(*sum);
    }
    add_gradients(sums);
    if (rounds) {
      copy(sums.dk, call.dk);
      copy(sums.dv, call.dv);
    }
  }

  void multiply(std::span<const Matmul> calls) {
    if (calls.empty()) return;
    if (bf16_unit_ && calls.front().a.dtype == DType::bf16) {
      bf16_gemms(workers_, *bf16_unit_, calls);
    } else {
      gemms(workers_, calls);
    }
  }

  Workers workers_;
  std::string instruction_set_;
  std::optional<Bf16Unit> bf16_unit_;
};

std::unique_ptr<Device> make_device(int threads, const std::string& name, std::optional<Bf16Unit> unit) {
  WEFT_ASSERT(threads >= 1);
  return std::make_unique<CpuDevice>(threads, name, unit);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace weft {
namespace cpu {
namespace {

struct Target {
  std::string name;
  int64_t highway_bit;
  decltype(&HWY_NAMESPACE::make_device) make;
  std::optional<Bf16Unit> bf16_unit;

  Target with(const Bf16Unit& unit) const { return {name + " + " + unit.name, highway_bit, make, unit}; }
  std::unique_ptr<Device> device(int threads) const { return make(threads, name, bf16_unit); }
};

std::vector<Target> vector_targets() {
  std::vector<Target> targets{{"AVX-512", HWY_AVX3, HWY_CHOOSE_AVX3(make_device)},
                              {"AVX2", HWY_AVX2, HWY_CHOOSE_AVX2(make_device)},
                              {"NEON", HWY_NEON, HWY_CHOOSE_NEON(make_device)}};
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  std::erase_if(targets, [&](const Target& target) { return (target.highway_bit & usable) == 0; });
  targets.push_back({"baseline", HWY_STATIC_TARGET, &HWY_STATIC_DISPATCH(make_device)});
  return targets;
}

std::vector<Target> usable_targets() {
  const std::vector<Target> plain = vector_targets();
  std::vector<Target> targets;
  for (const Bf16Unit& unit : bf16_units()) targets.push_back(plain.front().with(unit));
  targets.insert(targets.end(), plain.begin(), plain.end());
  return targets;
}

}  // namespace
}  // namespace cpu

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::Target& target : cpu::usable_targets()) names.emplace_back(target.name);
  return names;
}

std::unique_ptr<Device> make_cpu_device(int threads, const std::string& instruction_set) {
  for (const cpu::Target& target : cpu::usable_targets()) {
    if (instruction_set.empty() || instruction_set == target.name) return target.device(threads);
  }
  refuse("this processor has no instruction set \"{}\"; use one of: {}", instruction_set,
         fmt::join(cpu_instruction_sets(), ", "));
}

std::unique_ptr<Device> make_cpu_device(int threads, const cpu::Bf16Unit& unit) {
  return cpu::vector_targets().front().with(unit).device(threads);
}

}  // namespace weft
#endif
