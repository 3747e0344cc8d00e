// The measurements of `weft bench`.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "cuda/gpu.hpp"
#include "engine/machine.hpp"

namespace weft::tools {

// `small` only shows that the command works.
enum class BenchScale : uint8_t { small, cpu, gpu };

// Per second. Zero is unknown.
struct Peak {
  double flops = 0;
  double bytes = 0;
  std::string source;
};

struct KernelTiming {
  std::string kernel;
  std::string shape;
  std::vector<int64_t> sizes;  // Those that the rate depends on: a GEMM's m, n and k, or attention's length.
  // One of these two: the useful arithmetic of a call, or the least that it must read and write.
  double flops = 0;
  double bytes = 0;
  double seconds = 0;
  double cublas_seconds = 0;  // For a GEMM on a GPU.
};

// `cublas` may be null. Otherwise it is the same GPU as `device`, and the two take turns at each GEMM.
std::vector<KernelTiming> time_kernels(Device& device, Device* cublas, Precision precision, BenchScale scale);

struct CollectiveTiming {
  std::string call;
  int64_t bytes = 0;  // Of the whole tensor.
  // What each rank sends in a ring, as nccl-tests counts it, so that the rate compares with a link's.
  double bus_bytes = 0;
  double seconds = 0;  // On the slowest rank.
};

// Called by all ranks together, of which there are two or more.
std::vector<CollectiveTiming> time_collectives(const engine::Machine& machine, DType dtype, BenchScale scale);

struct BenchResults {
  bool simulated = false;
  Peak peak;
  std::vector<KernelTiming> kernels;          // On rank 0 only, as is the peak.
  std::vector<CollectiveTiming> collectives;  // None on one rank.
};

// Called by all ranks together. `gpu` is the machine's device, or null if that is a CPU with `threads`.
BenchResults bench(const engine::Machine& machine, const Gpu* gpu, int threads, Precision precision,
                   bool small);

// Work that is queued on a device.
struct Contender {
  Device& device;
  std::function<void()> call;
};

// The median seconds per call of each. They take turns, because clocks drift as a processor heats up. All
// ranks of `job` make the same number of calls.
std::vector<double> time_in_turns(const std::vector<Contender>& contenders, job::Job& job, BenchScale scale);

}  // namespace weft::tools
