// AdamW with global clipping, over whatever share of the state this rank holds.
#pragma once

#include "optim/config.hpp"
#include "parallel/metrics.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::optim {

// The squared norm of the gradient, before the loss scale is undone.
inline parallel::Metrics::Fields update_metrics() { return {{"gradient_squares"}}; }

struct Update {
  int64_t number = 1;  // Skipped steps do not count.
  double lr = 0;
  double loss_scale = 1;
};

// Sums the metrics, which have a "loss" and `update_metrics`, over `world` and updates the weights, unless
// the loss or a gradient on any rank is not finite. The store's gradients must be finished.
void apply_update(Device& device, parallel::ParameterStore& store, Group& world, parallel::Metrics& metrics,
                  const OptimizerConfig& optimizer, const Update& update);

}  // namespace weft::optim
