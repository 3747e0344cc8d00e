// A run's frozen weights on disk, with the tensors that its model only carries. They are written once, from
// their source and so with its bits, and are then the first shards of every checkpoint, as hard links.
#pragma once

#include "engine/state_transfer.hpp"
#include "hf/model_source.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "job/job.hpp"

namespace weft::run {

class FrozenShards {
 public:
  FrozenShards() = default;
  // Collective. `weights` are the parameters' starting values. If the run `resumes`, the shards of the
  // model's checkpoint serve on.
  FrozenShards(job::HostGroup& job, const io::CheckpointFolder& checkpoints,
               const parallel::ParameterStore& store, const io::TensorSource& weights,
               const hf::ModelSource& model, bool resumes);

  int64_t count() const { return count_; }
  io::Contents with_carried(io::Contents contents) const;
  // On rank 0: links them into a checkpoint's folder, and returns their tables followed by `others`.
  std::vector<std::string> put_before(const std::vector<std::string>& others, const fs::path& folder) const;
  // On rank 0, after the last save.
  void remove() const;

 private:
  void link(const fs::path& from, const fs::path& to) const;

  fs::path folder_;
  int64_t count_ = 0;
  std::vector<io::TensorInfo> carried_;
  std::vector<std::string> tables_;  // On rank 0.
};

}  // namespace weft::run
