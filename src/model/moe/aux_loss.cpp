#include "model/moe/aux_loss.hpp"

#include <algorithm>

namespace weft::model {

AuxLoss::AuxLoss(const BlockPlace& place, const MoESpec& spec)
    : context_(place.context),
      spec_(spec),
      layer_(place.layer),
      moe_layers_(static_cast<double>(std::ranges::count_if(place.config.blocks, &BlockSpec::moe))) {}

Tensor AuxLoss::forward(const ForwardContext& forward, const float* sums, parallel::Mode mode) const {
  // Tensor ranks all route alike, and the first speaks for them.
  if (!forward.trains() || context_.mesh.place().tp > 0) return {};
  const int64_t count = spec_.count;
  const bool reports = mode == parallel::Mode::train && context_.mesh.place().cp == 0;
  double& loss = (*forward.pass.metrics)["aux_loss"].front();
  const std::span<double> load = (*forward.pass.metrics)["expert_load"].subspan(layer_ * count, count);
  std::vector<float> slopes;
  for (int64_t sequence = 0; sequence < forward.batch.sequences(); ++sequence, sums += 2 * count) {
    const auto tokens = static_cast<double>(forward.batch.sequence_length(sequence));
    for (int64_t expert = 0; expert < count; ++expert) {
      const double slope = static_cast<double>(count) * sums[expert] / (tokens * tokens * moe_layers_);
      slopes.push_back(static_cast<float>(slope * spec_.aux_loss_coefficient * forward.pass.aux_loss_scale));
      if (!reports) continue;
      loss += slope * sums[count + expert];
      load[expert] += sums[expert];
    }
  }
  if (spec_.aux_loss_coefficient == 0) return {};
  Tensor on_device = context_.device.allocate(DType::fp32, forward.batch.sequences(), count);
  context_.device.upload(slopes.data(), on_device);
  return on_device;
}

}  // namespace weft::model
