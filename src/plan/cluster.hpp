// What the planner knows of the hardware: a preset, perhaps corrected by what `weft bench` measured.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "core/device.hpp"
#include "options/resolve_layout.hpp"
#include "plan/time_constants.hpp"

namespace weft::plan {

// One rank's way to others.
struct Link {
  double bytes_per_second = 0;  // In each direction.
  double latency_seconds = 0;   // Of one hop.
};

// Rates and sizes are for one rank.
struct Cluster {
  std::string name;
  DeviceModel device;
  int ranks_per_node = 1;
  int64_t memory_bytes = 0;
  double flops = 0;  // The peak per second, in the run's precision.
  double memory_bytes_per_second = 0;
  Link in_node, network;
  double ranks_per_core = 1;  // Above 1 if CPU ranks must take turns.
  TimeConstants constants;

  bool is_cpu() const { return kind() == DeviceKind::cpu; }
  DeviceKind kind() const { return device.kind; }
  // For each rank, its node.
  std::vector<int> nodes(int ranks) const;
};

// Stands in for a card with no data sheet. Counting on an NVLink that is not there would cost far more than
// overlooking one.
constexpr std::string_view kUnknownGpuPreset = "a100-pcie";

// Those of the GPUs, and "cpu".
std::vector<std::string> preset_names();
// The driver's name for the card, out of a `Device::description`.
std::string gpu_name_in(std::string_view description);
// `gemm` is `train.gemm`.
Cluster gpu_cluster(std::string_view preset, DType precision, std::string_view gemm = "auto");
// Its rates are those of a typical core and are never measured, so that no choice depends on a timing.
Cluster cpu_cluster(int threads_per_rank, DType precision);

// Takes the rates from the output of `weft bench --json`. Its collectives speak for the network if it had
// more ranks than a node, and otherwise for the links within one.
void adopt_measurements(Cluster& cluster, const Json& bench, Precision precision);
// `values` has some of the names in `TimeConstants`.
void adopt_constants(Cluster& cluster, const Json& values);

}  // namespace weft::plan
