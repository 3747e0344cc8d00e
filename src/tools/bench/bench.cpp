#include "tools/bench/bench.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "cpu/peak.hpp"
#include "job/gpu_table.hpp"

namespace weft::tools {
namespace {

constexpr int kTurns = 5;
// Long enough that the wait at the end of a turn, some 10 µs on a GPU, does not count.
constexpr double kTurnSeconds = 0.02;
constexpr double kMostCalls = 1000;

double seconds_per_call(const Contender& contender, int calls, job::Job& job) {
  contender.device.synchronize();
  job.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) contender.call();
  contender.device.synchronize();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return job.maximum({elapsed.count() / calls}).front();
}

Peak peak_of(const Gpu* gpu, int threads, DType dtype) {
  if (gpu == nullptr) {
    const cpu::Peak peak = cpu::measure_peak(threads, dtype, 0.1);
    return {.flops = peak.flops,
            .source = fmt::format("measured with a loop of {} multiply-adds", name_of(peak.dtype))};
  }
  const job::GpuSheet* sheet = job::find_gpu_sheet(gpu->info().name);
  if (sheet == nullptr) return {.source = "weft has no data sheet for this card"};
  return {
      .flops = sheet->flops(dtype), .bytes = 1e9 * sheet->memory_gb_per_second, .source = "published, dense"};
}

}  // namespace

std::vector<double> time_in_turns(const std::vector<Contender>& contenders, job::Job& job, BenchScale scale) {
  std::vector<double> seconds;
  for (const Contender& contender : contenders) {
    contender.call();  // The first call loads code and touches pages.
    seconds.push_back(seconds_per_call(contender, 1, job));
  }
  if (scale == BenchScale::small) return seconds;

  std::vector<std::vector<double>> turns(contenders.size());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      const double calls = std::min(std::ceil(kTurnSeconds / seconds[i]), kMostCalls);
      turns[i].push_back(seconds_per_call(contenders[i], static_cast<int>(calls), job));
    }
  }
  for (size_t i = 0; i < contenders.size(); ++i) {
    std::ranges::sort(turns[i]);
    seconds[i] = turns[i][kTurns / 2];
  }
  return seconds;
}

BenchResults bench(const engine::Machine& machine, const Gpu* gpu, int threads, Precision precision,
                   bool small) {
  const DType dtype = precision.compute_type;
  BenchResults results{.simulated = gpu != nullptr && gpu->info().is_simulated()};
  BenchScale scale = gpu != nullptr ? BenchScale::gpu : BenchScale::cpu;
  if (small || results.simulated) scale = BenchScale::small;

  // The other ranks wait, since they may share this one's GPU or memory bus.
  if (machine.job.leads()) {
    std::unique_ptr<Gpu> cublas;
    if (gpu != nullptr) cublas = make_gpu({.index = gpu->info().index, .gemm = Gemm::cublas});
    results.peak = peak_of(gpu, threads, dtype);
    results.kernels = time_kernels(machine.device, cublas.get(), precision, scale);
  }
  machine.job.barrier();
  if (machine.job.size() > 1) results.collectives = time_collectives(machine, dtype, scale);
  return results;
}

}  // namespace weft::tools
