#include "model/mlp.hpp"

#include <utility>

namespace weft::model {
namespace {

struct MlpRecord final : parallel::Saved {
  Tensor preactivation;
  GemmOperand activated;  // Absent with selective recomputation.
};

LinearSpec up_spec(const BlockPlace& place, const MlpSpec& mlp) {
  const int64_t size = mlp.intermediate_size;
  std::vector<LinearSpec::Projection> projections{{mlp.up, size}};
  if (mlp.gate == mlp.up) {
    projections = {{.name = mlp.up, .features = 2 * size, .sections = {size, size}}};
  } else if (mlp.gate) {
    projections.insert(projections.begin(), {*mlp.gate, size});
  }
  return place.linear(projections, place.config.hidden_size, place.context.plan.mlp_up, mlp.bias);
}

}  // namespace

Mlp::Mlp(const BlockPlace& place, const MlpSpec& spec)
    : context_(place.context),
      activation_(spec.activation),
      gated_(spec.gate.has_value()),
      up_(context_, place.unit, up_spec(place, spec)),
      down_(context_, place.unit,
            place.linear({{spec.down, place.config.hidden_size}}, spec.intermediate_size,
                         context_.plan.mlp_down, spec.bias, true)) {}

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
