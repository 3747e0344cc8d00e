// A processor's peak, from a loop of fp32 multiply-adds that never leaves the registers. The CPU kernels
// compute in fp32 whatever the precision, so it serves for all three.
#include <algorithm>
#include <chrono>
#include <numeric>

#include "cli/bench.hpp"
#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cli/bench_cpu_peak.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weft::bench::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Returns the number of operations. `value` goes in and comes out, so that the compiler must do them all.
double multiply_add(float* value) {
  // Independent chains must cover latency times units: 4 by 2 on x86, and 4 by 4 on the widest Arm cores.
  constexpr int chains = HWY_ARCH_X86 ? 12 : 24;
  constexpr int turns = 1 << 22;
  const hn::ScalableTag<float> tag;
  const auto half = hn::Set(tag, *value);
  std::array<hn::Vec<decltype(tag)>, chains> sums;
  for (int chain = 0; chain < chains; ++chain) sums[chain] = hn::Set(tag, static_cast<float>(chain));
  for (int turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(half, half, sum);
  }
  for (const auto& sum : sums) *value += hn::GetLane(hn::SumOfLanes(tag, sum));
  return 2.0 * chains * turns * static_cast<double>(hn::Lanes(tag));
}

}  // namespace weft::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::bench {

HWY_EXPORT(multiply_add);

Peak measure_cpu_peak(int threads) {
  constexpr int kAttempts = 10;  // The best is the one that other programs disturbed least.
  cpu::Workers workers(threads);
  std::vector<double> operations(threads);
  Peak peak{.source = "measured with a loop of fp32 multiply-adds"};
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    workers.run(threads, 0, [&](int64_t task, float* /*scratch*/) {
      float value = 0.5F;
      operations[task] = HWY_DYNAMIC_DISPATCH(multiply_add)(&value);
    });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    peak.flops = std::max(peak.flops, std::reduce(operations.begin(), operations.end()) / elapsed.count());
  }
  return peak;
}

}  // namespace weft::bench
#endif
