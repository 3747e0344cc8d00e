// Everything that a run writes into train.out. All ranks make every call, and rank 0 does most of the
// writing.
#pragma once

#include <optional>

#include "core/job.hpp"
#include "io/checkpoint_folder.hpp"
#include "io/metrics.hpp"
#include "model/decoder.hpp"
#include "train/options.hpp"
#include "train/resume.hpp"

namespace weft {

class RunFolder {
 public:
  // Refuses a train.out in which the run would overwrite something of the user's. Changes nothing.
  static void check(const Options& options);

  // Call it only once every rank has accepted all of its input.
  RunFolder(Job& job, const Options& options, int64_t steps_done, const std::vector<Change>& changes);

  void add_metrics(const Json& row);
  // A pinned checkpoint is never removed.
  void save(Decoder& decoder, Documents documents, const RunState& state, bool pinned);

 private:
  Job& job_;
  Options options_;
  CheckpointFolder checkpoints_;
  std::optional<MetricsWriter> metrics_;
};

}  // namespace weft
