// The ranks and the device that a model runs on.
#pragma once

#include "core/device.hpp"
#include "job/job.hpp"

namespace weft::engine {

// It outlives everything else, even an error.
struct Machine {
  job::Job& job;
  Device& device;
  GroupMaker make_group;
  Precision precision{};  // Of a run that names none.
  int threads = 1;
  double peak_flops = 0;  // Of this rank, per second, in the compute type. Zero is unknown.
  std::function<int64_t()> gpu_free_bytes{};  // With what the allocator holds. Empty on a CPU.
};

}  // namespace weft::engine
