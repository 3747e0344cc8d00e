#include "plan/operation_time.hpp"

#include <algorithm>

namespace weft::plan {

OperationTime::OperationTime(const Cluster& cluster, const engine::Layout& layout)
    : cluster_(cluster),
      on_one_node_(layout.mesh.ranks() <= cluster.ranks_per_node),
      overlaps_(layout.store.overlap) {}

double OperationTime::gemm(double flops, double inverse_sizes) const {
  const TimeConstants& constants = cluster_.constants;
  return constants.launch_seconds + flops * (1 + constants.gemm_half_size * inverse_sizes) /
                                        (cluster_.flops * constants.gemm_efficiency);
}

double OperationTime::attention(double flops, double block_keys) const {
  const TimeConstants& constants = cluster_.constants;
  return constants.launch_seconds + flops * (1 + constants.attention_half_length / block_keys) /
                                        (cluster_.flops * constants.attention_efficiency);
}

double OperationTime::memory_pass(double bytes, double kernels) const {
  const TimeConstants& constants = cluster_.constants;
  return kernels * constants.launch_seconds +
         bytes / (cluster_.memory_bytes_per_second * constants.memory_efficiency);
}

int OperationTime::together(RankRun ranks) const {
  if (on_one_node_) return ranks.size;
  // Unless the runs tile the nodes, some run is cut unevenly, and that one sets the pace.
  return std::clamp(std::gcd(cluster_.ranks_per_node, ranks.size * ranks.stride) / ranks.stride, 1,
                    ranks.size);
}

double OperationTime::ring_collective(RankRun ranks, double bytes, double calls) const {
  if (ranks.size == 1 || bytes == 0) return 0;
  const int local = together(ranks);
  const int crossings = ranks.size / local - 1;
  // NCCL lays several rings, so that a group leaves a node through the adapters of all its ranks there.
  double slowest = rate(cluster_.in_node);
  if (local < ranks.size) slowest = std::min(slowest, local * rate(cluster_.network));
  const double latency = crossings * cluster_.network.latency_seconds +
                         (ranks.size - 1 - crossings) * cluster_.in_node.latency_seconds;
  return calls * (cluster_.constants.launch_seconds + latency) +
         bytes * (ranks.size - 1) / ranks.size / slowest;
}

double OperationTime::hop(RankRun ranks, double bytes) const {
  if (ranks.size == 1) return 0;
  const Link& link = together(ranks) == ranks.size ? cluster_.in_node : cluster_.network;
  return cluster_.constants.launch_seconds + link.latency_seconds + bytes / rate(link);
}

double OperationTime::all_to_all(RankRun ranks, double bytes) const {
  const int local = together(ranks);
  const double each = bytes / ranks.size;
  return std::max(hop({local, ranks.stride}, each * (local - 1)),
                  local < ranks.size ? hop(ranks, each * (ranks.size - local)) : 0);
}

double OperationTime::exposed(double transfer_seconds, double compute_seconds) const {
  return transfer_seconds -
         (overlaps_ ? cluster_.constants.overlap * std::min(transfer_seconds, compute_seconds) : 0);
}

}  // namespace weft::plan
