#include "model/moe/aux_loss.hpp"

#include <algorithm>

namespace weft::model {

AuxLoss::AuxLoss(const BlockPlace& place, const MoESpec& spec)
    : context_(place.context),
      spec_(spec),
      layer_(place.layer),
      moe_layers_(static_cast<double>(std::ranges::count_if(place.config.blocks, &BlockSpec::moe))) {}

Tensor AuxLoss::forward(ForwardContext& forward, const Tensor& probabilities, const Tensor& experts,
                        parallel::Mode mode) const {
  const bool has_gradient = spec_.aux_loss_coefficient != 0, is_first_pass = mode == parallel::Mode::train;
  // Tensor ranks all route alike, and the first speaks for them.
  if (!forward.trains() || context_.mesh.place().tp > 0 || !(has_gradient || is_first_pass)) return {};
  Device& device = context_.device;
  const int64_t count = spec_.count, sequences = forward.batch.sequences();
  BalanceLoss call{.sums = device.allocate(DType::fp32, sequences, 2 * count),
                   .k = spec_.top_k,
                   .layers = moe_layers_,
                   .gradient_scale = double{spec_.aux_loss_coefficient} * forward.pass.aux_loss_scale};
  device.route_sums({.probabilities = probabilities,
                     .experts = experts,
                     .bounds = forward.batch.sequence_bounds(),
                     .sums = call.sums});
  context_.mesh.cp().all_reduce(call.sums).wait();
  if (has_gradient) call.slopes = device.allocate(DType::fp32, sequences, count);
  if (is_first_pass && context_.mesh.place().cp == 0) {
    call.loss = forward.pass.metrics->term("aux_loss");
    call.load =
        forward.pass.metrics->on_device("expert_load").slice_cols(Range{0, count}.shifted(layer_ * count));
  }
  device.balance_loss(call);
  return call.slopes;
}

}  // namespace weft::model
