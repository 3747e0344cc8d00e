#include "optim/optimizer.hpp"

#include <cmath>

#include "optim/schedules.hpp"

namespace weft::optim {

TotalsOnDevice::TotalsOnDevice(Device& device, int64_t host_terms)
    : device_(device), values_(device.zeros(DType::fp64, 1, 2 + host_terms, Purpose::workspace)) {}

StepTotals TotalsOnDevice::read() const {
  std::vector<double> values(values_.cols);
  device_.download(values_, values.data());
  return {values[0], values[1], {values.begin() + 2, values.end()}};
}

void apply_update(Device& device, parallel::ParameterStore& store, Group& world, const TotalsOnDevice& totals,
                  const OptimizerConfig& optimizer, const Update& update) {
  store.add_gradient_squares(totals.gradient_squares());
  totals.sum_over(world);
  const Tensor factor = device.allocate(DType::fp32, 1, 1, Purpose::workspace);
  device.gradient_factor({.squares = totals.gradient_squares(),
                          .loss = totals.loss(),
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
