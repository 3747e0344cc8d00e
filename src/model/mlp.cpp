#include "model/mlp.hpp"

#include <utility>

namespace weft::model {
namespace {

struct MlpRecord final : parallel::Saved {
  Tensor preactivation;
  GemmOperand activated;  // Absent with selective recomputation.
};

LinearSpec up_spec(const BlockPlace& place, const MlpSpec& mlp) {
  LinearSpec spec{.in_features = place.config.hidden_size,
                  .has_bias = mlp.bias,
                  .input_major = place.config.input_major_weights,
                  .init_std = place.config.init_std,
                  .split = place.context.plan.mlp_up,
                  .lora = place.config.tuning.lora};
  if (mlp.gate) spec.projections.push_back({place.name_of(*mlp.gate), mlp.intermediate_size});
  spec.projections.push_back({place.name_of(mlp.up), mlp.intermediate_size});
  return spec;
}

}  // namespace

Mlp::Mlp(const BlockPlace& place, const MlpSpec& spec)
    : context_(place.context),
      activation_(spec.activation),
      gated_(spec.gate.has_value()),
      up_(context_, place.unit, up_spec(place, spec)),
      down_(context_, place.unit,
            {.projections = {{place.name_of(spec.down), place.config.hidden_size}},
             .in_features = spec.intermediate_size,
             .has_bias = spec.bias,
             .input_major = place.config.input_major_weights,
             .init_std = place.config.residual_init_std,
             .split = context_.plan.mlp_down,
             .lora = place.config.tuning.lora}) {}

Sublayer::Output Mlp::forward(ForwardContext& forward, const Input& input) const {
  auto record = std::make_unique<MlpRecord>();
  const int64_t tokens = forward.batch.tokens();
  const Tensor activated = new_activated(tokens);
  const bool keeps = forward.keeps_inputs(input.mode);
  const GemmOperand x = up_.prepare(input.x, {.wgrad = keeps});
  record->preactivation = up_.forward(x, tokens, activated, activation_, &forward);
  const GemmOperand hidden = down_.prepare(activated, {input.needs_output, keeps});
  record->activated = forward.kept_unless_cheap(hidden);
  return {input.needs_output ? down_.forward_open(hidden, tokens, input.addend, &forward) : OpenSum{},
          std::move(record), x.for_wgrad()};
}

Tensor Mlp::backward(ForwardContext& forward, const GemmOperand& x, std::unique_ptr<parallel::Saved> saved,
                     Tensor dy, parallel::WgradQueue& queue) const {
  auto& record = static_cast<MlpRecord&>(*saved);
  if (!record.activated) {
    record.activated = new_activated(record.preactivation.rows);
    context_.device.activate(
        {.activation = activation_, .x = record.preactivation, .y = record.activated.values});
  }
  down_.backward_through(activation_, record.preactivation, std::exchange(record.activated, {}),
                         std::exchange(dy, {}), queue, &forward);
  return up_.backward(x, record.preactivation, queue, &forward);
}

}  // namespace weft::model
