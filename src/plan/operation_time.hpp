// The predicted seconds of single kernels and collectives, and a tally of seconds by what they are spent on.
#pragma once

#include <array>
#include <numeric>

#include "plan/cluster.hpp"

namespace weft::plan {

// The axes stand for their communication, as far as no computing hides it.
enum class Spent : uint8_t { gemm, attention, memory_bound, optimizer, tp, cp, ep, dp, bubble };
constexpr std::array kSpentNames{"products", "attention", "memory_bound", "optimizer", "tp",
                                 "sp",       "ep",        "dp",           "bubble"};

struct Seconds {
  std::array<double, kSpentNames.size()> parts{};

  double& operator[](Spent on) { return parts[static_cast<size_t>(on)]; }
  double total() const { return std::reduce(parts.begin(), parts.end()); }
  void add(const Seconds& other, double times = 1) {
    for (size_t i = 0; i < parts.size(); ++i) parts[i] += times * other.parts[i];
  }
};

// `size` ranks, `stride` apart.
struct RankRun {
  int size = 1;
  int stride = 1;
};

class OperationTime {
 public:
  OperationTime(const Cluster& cluster, const engine::Layout& layout);

  const TimeConstants& constants() const { return cluster_.constants; }
  // `inverse_sizes` is 1/m + 1/n + 1/k.
  double gemm(double flops, double inverse_sizes) const;
  double attention(double flops, double block_keys) const;
  double memory_pass(double bytes, double kernels = 1) const;

  // An all-gather or a reduce-scatter of `bytes` in all, in so many calls.
  double ring_collective(RankRun ranks, double bytes, double calls = 1) const;
  // Each rank sends `bytes` to its neighbour, and the slowest link counts.
  double hop(RankRun ranks, double bytes) const;
  // Each rank deals `bytes` evenly among all.
  double all_to_all(RankRun ranks, double bytes) const;
  // What is left of a transfer that runs beside so much computing.
  double exposed(double transfer_seconds, double compute_seconds) const;

 private:
  // How many of the ranks share a node.
  int together(RankRun ranks) const;
  double rate(const Link& link) const { return link.bytes_per_second * cluster_.constants.link_efficiency; }

  const Cluster& cluster_;
  bool on_one_node_;
  bool overlaps_;
};

}  // namespace weft::plan
