// Which of a run's checkpoints to continue from.
#pragma once

#include <optional>

#include "io/checkpoint/checkpoint.hpp"
#include "job/job.hpp"
#include "options/options.hpp"

namespace weft::run {

// The newest checkpoint in train.out that is intact to the given depth, or nothing if the run has no
// checkpoint. Reports the damaged ones that it passes over, and refuses if no other is left. All ranks call
// it, and share the reading. Changes nothing.
std::optional<io::CheckpointReader> newest_whole_checkpoint(const options::Options& options,
                                                            job::HostGroup& job, io::CheckDepth depth);

}  // namespace weft::run
