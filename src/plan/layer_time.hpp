// The predicted time of each pipeline stage for one micro-batch.
#pragma once

#include <vector>

#include "plan/operation_time.hpp"

namespace weft::plan {

// The three kinds of action in a schedule. Recomputation is part of the second.
struct PassTimes {
  Seconds forward, input_backward, weight_backward;

  Seconds all() const;
  void add(const PassTimes& other, double times = 1);
};

// `tokens` is one ring rank's part of the micro-batch. Every window counts as one document, and routing as
// even.
std::vector<PassTimes> stage_times(const model::DecoderConfig& model, const engine::Layout& layout,
                                   const Cluster& cluster, double tokens);

}  // namespace weft::plan
