// One rank's steps, taken by the real decoder, store, pipeline and update on a device and groups that only
// count.
#pragma once

#include "model/decoder.hpp"
#include "optim/optimizer.hpp"
#include "plan/counting_device.hpp"
#include "plan/counting_group.hpp"
#include "plan/memory_estimate.hpp"

namespace weft::plan {

// The micro-batches that each rank has in a pass over `sequences`.
int64_t micro_batches_of(const engine::Layout& layout, int64_t sequences);

class DryRun {
 public:
  // `work` must outlive it.
  DryRun(const Workload& work, int rank);

  // Both take at most this many of the pass's micro-batches.
  void step(int64_t micro_batches, ExpertChoice choice = ExpertChoice::even);
  void validate(int64_t micro_batches);

  int64_t held_bytes() const { return device_.allocator().held_bytes(); }
  const std::array<int64_t, kPurposes>& fullest() const { return device_.fullest(); }
  // In the last step, as if it had taken all its micro-batches.
  const SentBytes& sent_in_step() const { return sent_in_step_; }
  // What this rank writes to a checkpoint.
  int64_t saved_bytes();

 private:
  std::vector<model::MicroBatch> first_micro_batches(int64_t sequences, int64_t most) const;
  bool repeats_for_each_micro_batch(std::string_view group) const;

  const Workload& work_;
  CountingDevice device_;
  SentBytes sent_, sent_in_step_;
  parallel::Mesh mesh_;
  model::Decoder decoder_;
  std::unique_ptr<optim::Optimizer> optimizer_;
};

}  // namespace weft::plan
