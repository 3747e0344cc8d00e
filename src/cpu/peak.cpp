#include "cpu/peak.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>

#include "cpu/bf16_units.hpp"
#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/peak.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Returns the number of operations. `value` goes in and comes out, so that the compiler must do them all.
double multiply_add(int64_t turns, float* value) {
  // Independent chains must cover latency times units: 4 by 2 on x86, and 4 by 4 on the widest Arm cores.
  constexpr int chains = HWY_ARCH_X86 ? 12 : 24;
  const hn::ScalableTag<float> tag;
  const auto half = hn::Set(tag, *value);
  std::array<hn::Vec<decltype(tag)>, chains> sums;
  for (int chain = 0; chain < chains; ++chain) sums[chain] = hn::Set(tag, static_cast<float>(chain));
  for (int64_t turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(half, half, sum);
  }
  for (const auto& sum : sums) *value += hn::GetLane(hn::SumOfLanes(tag, sum));
  return 2.0 * chains * static_cast<double>(turns) * static_cast<double>(hn::Lanes(tag));
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(multiply_add);

namespace {

double spin_fp32(int64_t turns) {
  float value = 0.5F;
  return HWY_DYNAMIC_DISPATCH(multiply_add)(turns, &value);
}

// The median over slices of some tens of microseconds, most of which no other program interrupts.
double median_rate(double (*spin)(int64_t), double seconds) {
  using Clock = std::chrono::steady_clock;
  constexpr int64_t kTurns = 8192;
  std::vector<double> rates;
  for (double spent = 0; rates.empty() || spent < seconds;) {
    const auto start = Clock::now();
    const double operations = spin(kTurns);
    const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
    rates.push_back(operations / elapsed);
    spent += elapsed;
  }
  const auto middle = rates.begin() + std::ssize(rates) / 2;
  std::nth_element(rates.begin(), middle, rates.end());
  return *middle;
}

}  // namespace

Peak measure_peak(int threads, DType dtype, double seconds) {
  const bool native = dtype == DType::bf16 && !bf16_units().empty();
  const Bf16Unit unit = native ? bf16_units().front() : Bf16Unit{.spin = spin_fp32};
  std::vector<double> rates(threads);
  // All at once, since threads may share a core or a limit on power.
  Workers(threads).run(threads, 0, [&](int64_t task, float* /*scratch*/) {
    unit.acquire();
    rates[task] = median_rate(unit.spin, seconds);
    unit.release();
  });
  return {std::reduce(rates.begin(), rates.end()), native ? DType::bf16 : DType::fp32};
}

}  // namespace weft::cpu
#endif
