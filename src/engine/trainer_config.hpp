// What a trainer is told besides the model and the layout, and the counters that it keeps between steps.
#pragma once

#include <optional>

#include "optim/config.hpp"
#include "optim/loss_scaler.hpp"

namespace weft::engine {

struct TrainerConfig {
  uint64_t seed = 0;         // Of fresh weights and of dropout.
  int64_t steps = 1;         // The span of the schedule.
  int64_t global_batch = 1;  // The sequences in one step, over all ranks.
  optim::OptimizerConfig optimizer{};
  optim::ScheduleConfig schedule{};
  std::optional<optim::LossScaleConfig> loss_scale{};
  double z_loss = 0;            // Its coefficient.
  double dpo_beta = 0.1;        // If the layout takes pairs.
  double router_bias_rate = 0;  // As in `balance_routers`.
};

// With the weights and the optimiser's tensors, this is all that a step depends on besides its batch.
struct TrainerState {
  int64_t step = 0;     // The last one done.
  int64_t updates = 0;  // Skipped steps do not count.
  int64_t bad_steps_in_a_row = 0;
  optim::LossScaler scaler{};
  int gradient_range = 0;  // In an exact run, that of `FixedPoint` for the next step.
};

}  // namespace weft::engine
