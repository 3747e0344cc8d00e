// The predicted time of a training step: the stages' times put through the schedule, then the sums of the
// gradients and the update.
#pragma once

#include "plan/layer_time.hpp"

namespace weft::plan {

struct StepPrediction {
  Seconds seconds;    // Of the busiest rank.
  double bubble = 0;  // The pipeline ranks' idle time, over their useful time.
};

// The data ranks with the most sequences set the pace, so those with fewer or none are a loss.
StepPrediction predict_step(LayerTimes& layers, const engine::Layout& layout, int64_t global_batch);

// No more than the prediction, and much quicker, since it does not play the schedule.
double least_step_seconds(LayerTimes& layers, const engine::Layout& layout, int64_t global_batch);

}  // namespace weft::plan
