// The NCCL calls that a GPU has been given, in the host's order. They tell how long it waited for other
// ranks, and in a hang what it waits for.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/activity.hpp"
#include "core/group.hpp"
#include "cuda/handles.hpp"

namespace weft::cuda {

class NcclCalls final : public DeviceProbe {
 public:
  struct Call {
    const char* name;
    const char* group;
    Event ready;  // This rank's input is there.
    Event done;
    bool awaited = false;            // By the compute stream.
    std::optional<Event> stalled{};  // These two lie around that wait, if it is timed.
    std::optional<Event> resumed{};
  };

  NcclCalls(int device, cudaStream_t compute) : device_(device), compute_(compute) {}

  cudaStream_t compute_stream() const { return compute_; }
  Handle add(Call call, std::vector<Tensor> tensors);
  // Once the compute stream has drained: records how long it stood still for other ranks.
  void settle();

  // Until the group is removed, any thread may call its `failure`.
  void add_group(const Group& group, std::function<std::string()> failure);
  void remove_group(const Group& group);

  std::string failure() override;
  Wait holdup() override;

 private:
  int device_;
  cudaStream_t compute_;
  std::mutex mutex_;
  std::map<const Group*, std::function<std::string()>> failures_;
  std::vector<std::shared_ptr<Call>> calls_;
  std::shared_ptr<Call> last_holdup_;
};

// A group with its own communicator and stream, whose collectives are connected by calls of up to
// `warm_up_bytes`. Collective over `members`, a group in host memory with the same ranks.
std::unique_ptr<Group> make_nccl_group(Group& members, const GroupUse& use, NcclCalls& calls,
                                       int64_t warm_up_bytes);

}  // namespace weft::cuda
