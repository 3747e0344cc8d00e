// Which GPU each rank of a node takes.
#pragma once

#include <string>
#include <vector>

#include "job/job.hpp"

namespace weft {

struct GpuAddress {
  std::string uuid;
  int pci_domain = 0;
  int pci_bus = 0;
  int pci_device = 0;
};

// Collective, with traffic only inside each node. An index into `visible`, which must not be empty and may
// differ between ranks. NCCL's threads run on the rank's cores, so they should be those beside its GPU.
size_t nearest_gpu(job::Job& job, const std::vector<GpuAddress>& visible);

namespace mpi {

struct GpuInSight {
  std::string uuid;
  int distance = 0;
};

// For each local rank, an index into its list. The GPUs are shared as evenly as the lists allow, and then the
// sum of the distances is the least. Among equals, a rank stays near its number modulo its count of GPUs.
std::vector<size_t> assign_gpus(const std::vector<std::vector<GpuInSight>>& seen_by_rank);

}  // namespace mpi
}  // namespace weft
