#include "optim/optimizer.hpp"

#include <cmath>

#include "optim/schedules.hpp"

namespace weft::optim {

void apply_update(Device& device, parallel::ParameterStore& store, Group& world, parallel::Metrics& metrics,
                  const OptimizerConfig& optimizer, const Update& update) {
  store.add_gradient_squares(metrics.on_device("gradient_squares"));
  metrics.sum_over(world);
  const Tensor factor = device.allocate(DType::fp32, 1, 1, Purpose::workspace);
  device.gradient_factor({.squares = metrics.on_device("gradient_squares"),
                          .loss = metrics.on_device("loss"),
                          .factor = factor,
                          .loss_scale = update.loss_scale,
                          .max_norm = optimizer.clip_grad_norm});

  const double beta2 = beta2_at(optimizer, update.number);
  store.settle();  // A rank whose micro-batches were empty may not have waited for every weight yet.
  for (const parallel::Segment& segment : store.segments()) {
    device.adamw({.master = segment.master,
                  .exp_avg = segment.exp_avg,
                  .exp_avg_sq = segment.exp_avg_sq,
                  .gradient = segment.gradient,
                  .factor = factor,
                  .rounded = segment.rounded,
                  .lr = update.lr,
                  .beta1 = optimizer.beta1,
                  .beta2 = beta2,
                  .epsilon = optimizer.eps,
                  .weight_decay = segment.decays ? optimizer.weight_decay : 0,
                  .correction1 = 1 - std::pow(optimizer.beta1, update.number),
                  .correction2 = 1 - std::pow(beta2, update.number)});
  }
  store.publish_update();
}

}  // namespace weft::optim
