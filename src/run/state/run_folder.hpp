// Everything that a run writes into train.out. All ranks make every call, and rank 0 does most of the
// writing.
#pragma once

#include <optional>

#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/metrics/metrics.hpp"
#include "io/run_lock.hpp"
#include "job/job.hpp"
#include "options/options.hpp"
#include "run/state/checkpoint_saver.hpp"
#include "run/state/frozen_shards.hpp"
#include "run/state/resume.hpp"

namespace weft::run {

class RunFolder {
 public:
  // Locks the folder, which must still hold the checkpoints that rank 0 has `seen`. Call it only once every
  // rank has accepted all of its input.
  RunFolder(job::Job& job, const options::Options& options, const std::vector<io::SavedStep>& seen);

  // For rank 0 alone. Checkpoints later than `steps_done` were passed over as damaged, and are moved aside.
  void begin(int64_t steps_done, const std::vector<Change>& changes);
  // As `FrozenShards`. Saves then take the state without its frozen weights.
  void keep_frozen(const parallel::ParameterStore& store, const io::TensorSource& weights,
                   const hf::ModelSource& model, bool resumes);
  // By `weft stop`. Only rank 0 knows. It fails if another job has taken over the folder.
  bool stop_requested() { return lock_ && lock_->stop_requested(); }
  void add_metrics(const Json& row);

  // All ranks give the same `seconds`, since the last save or the first step.
  bool save_is_due(int64_t step, double seconds, bool is_last) const;
  // Once after each step. Gets the memory for a save ready when the first one is near.
  void prepare(const engine::ModelState& model, int64_t step, double seconds);
  // Waits for an earlier save, and returns once the state is copied. If it `waits`, it makes no copy and
  // returns once the checkpoint is committed. A pinned checkpoint is never removed.
  void save(const engine::ModelState& model, io::Documents documents, const RunState& state, bool pinned,
            bool waits = true);
  // Once after each step. Takes a pending save further without waiting for it, and fails if it has failed.
  void poll(bool any_is_busy) { saver_.poll(any_is_busy); }
  // Whether this rank is still at its part of a save. It asks no other rank.
  bool is_busy() const { return saver_.is_busy(); }
  // After the last save. Waits until that is committed.
  void finish();
  // From its start to its commit, less the time it lay waiting for `poll`. 0 before the first.
  double last_save_seconds() const { return saver_.last_seconds(); }

 private:
  bool background_save_is_near(int64_t step, double seconds) const;
  void remove_expired(int64_t last_unmarked_step, int64_t best_step) const;

  job::Job& job_;
  options::Options options_;
  io::CheckpointFolder checkpoints_;
  std::optional<io::RunLock> lock_;
  std::optional<io::MetricsWriter> metrics_;
  FrozenShards frozen_;
  CheckpointSaver saver_;  // Last, because its thread uses the others.
};

}  // namespace weft::run
