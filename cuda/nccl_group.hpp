// The Group between GPUs.
#pragma once

#include <memory>
#include <set>

#include "core/group.hpp"
#include "cuda/queue.hpp"

namespace weft::cuda {

class NcclGroup;

// A GPU's groups. Each has its own communicator and stream.
class NcclGroups {
 public:
  explicit NcclGroups(cudaStream_t compute) : compute_(compute) {}

  // Collective over `members`, a group in host memory with the same ranks.
  std::unique_ptr<Group> make(Group& members);
  bool empty() const { return live_.empty(); }
  // A call that fails after it was queued never finishes, so whoever waits for the GPU must keep asking.
  void throw_if_failed() const;

 private:
  cudaStream_t compute_;
  std::set<const NcclGroup*> live_;
};

}  // namespace weft::cuda
