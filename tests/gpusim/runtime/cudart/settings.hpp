// The simulated machine, as the WEFT_GPUSIM_* variables describe it (docs/internals/testing.md).
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft::gpusim {

// When queued work runs.
enum class Order : uint8_t {
  late,    // Only when a wait depends on it.
  random,  // Besides, a seeded share of the other streams' work runs before each wait.
  eager,   // As soon as it is queued.
  serial,  // Late, and one thing at a time on each GPU, in the host's order.
};

struct Settings {
  std::vector<int> visible_gpus;  // The machine's number for each device of this process.
  std::string name;
  int architecture = 0;
  int multiprocessors = 0;
  uint64_t memory_bytes = 0;
  uint64_t max_shared_bytes = 0;  // Per block, after cudaFuncSetAttribute.
  Order order = Order::late;
  uint64_t seed = 0;
  std::string counters_folder;
  std::string profile_folder;
  std::string miscompiled;  // Part of the names of the kernels whose wgmma goes wrong.
  bool refuses_code = false;
  int64_t nccl_fail_at = 0;
  int64_t nccl_hang_at = 0;
  int64_t nccl_timeout_seconds = 0;
};

constexpr uint64_t default_shared_bytes = 48 << 10;

const Settings& settings();

// "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx" as 16 bytes; the same in every process.
std::string uuid_bytes(int gpu);

}  // namespace weft::gpusim
