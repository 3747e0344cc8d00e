// A sum over the ranks that share a node.
#pragma once

#include "job/job.hpp"

namespace weft::job {

// Collective.
inline int64_t sum_over_node(Job& job, int64_t value) {
  const std::vector<std::string> values = job.all_gather(std::to_string(value));
  const std::vector<int>& nodes = job.rank_info().nodes;
  int64_t sum = 0;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (nodes[rank] == nodes[job.rank()]) sum += std::stoll(values[rank]);
  }
  return sum;
}

}  // namespace weft::job
