// The room that a run's checkpoints take.
#pragma once

#include "plan/search.hpp"

namespace weft::plan {

struct DiskEstimate {
  int64_t checkpoint_bytes = 0;
  int64_t checkpoints = 0;   // The most at one time, with the one that is being written.
  int64_t frozen_bytes = 0;  // They all share these.

  double bytes() const {
    return static_cast<double>(checkpoint_bytes) * static_cast<double>(checkpoints) +
           static_cast<double>(frozen_bytes);
  }
};

// For a run that is never interrupted. Zero `steps` are an unknown, large number.
DiskEstimate estimate_disk(model::LayerTraces& traces, const Plan& plan, int64_t steps);

}  // namespace weft::plan
