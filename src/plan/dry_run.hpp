// One rank's steps, taken by the real trainer on a device and groups that only count.
#pragma once

#include "engine/trainer.hpp"
#include "model/trace/counting_device.hpp"
#include "plan/memory_estimate.hpp"

namespace weft::plan {

class DryRun {
 public:
  // `work` must outlive it.
  DryRun(const Workload& work, int rank);

  // Both take at most this many of the pass's micro-batches.
  void step(int64_t micro_batches, model::ExpertChoice choice = model::ExpertChoice::even);
  void validate(int64_t micro_batches);

  int64_t held_bytes() const { return device_.allocator().held_bytes(); }
  const std::array<int64_t, kPurposes>& fullest() const { return device_.fullest(); }
  // In the last step, as if it had taken all its micro-batches.
  const SentBytes& sent_in_step() const { return sent_in_step_; }
  // What this rank writes to a checkpoint.
  int64_t saved_bytes() { return trainer_.trained_state().owned_bytes(); }
  int64_t host_bytes() const { return host_.allocator().held_bytes(); }

 private:
  std::vector<model::MicroBatch> first_micro_batches(int64_t sequences, int64_t most) const;

  const Workload& work_;
  model::CountingDevice device_, host_{{DeviceKind::cpu}};
  model::CallLog transfers_;
  engine::Trainer trainer_;
  SentBytes sent_in_step_{};
};

}  // namespace weft::plan
