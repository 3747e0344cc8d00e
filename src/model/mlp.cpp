#include "model/mlp.hpp"

namespace weft::model {
namespace {

struct MlpRecord final : parallel::Saved {
  Tensor hidden;     // Before the activation.
  Tensor activated;  // Absent with selective recomputation.
};

parallel::LinearSpec up_spec(const Context& context, const std::string& prefix) {
  const DecoderConfig& config = context.config;
  parallel::LinearSpec spec{.in_features = config.hidden_size,
                            .has_bias = config.mlp_bias,
                            .input_major = config.input_major_weights,
                            .init_std = config.init_std,
                            .split = context.options.plan.mlp_up};
  for (const std::string& name : config.names.mlp_up)
    spec.projections.push_back({prefix + name, config.intermediate_size});
  return spec;
}

parallel::LinearSpec down_spec(const Context& context, const std::string& prefix) {
  const DecoderConfig& config = context.config;
  return {.projections = {{prefix + config.names.mlp_down, config.hidden_size}},
          .in_features = config.intermediate_size,
          .has_bias = config.mlp_bias,
          .input_major = config.input_major_weights,
          .init_std = config.residual_init_std,
          .split = context.options.plan.mlp_down};
}

}  // namespace

Mlp::Mlp(Context& context, parallel::UnitId unit, int layer, const std::string& prefix)
    : context_(context),
      layer_(layer),
      up_(context, unit, up_spec(context, prefix)),
      down_(context, unit, down_spec(context, prefix)) {}

Tensor Mlp::new_activated(int64_t tokens) const {
  return context_.activation(tokens, up_.out_features() / (context_.config.gated_mlp() ? 2 : 1));
}

parallel::LayerOutput Mlp::forward(int micro_batch, const Tensor& x, const Tensor& residual,
                                   parallel::Mode mode) const {
  auto saved = std::make_unique<MlpRecord>();
  MlpRecord& record = *saved;
  const int64_t tokens = context_.batches[micro_batch].tokens();
  const Tensor activated = new_activated(tokens);
  record.hidden = up_.forward(x, tokens, {.activated = activated, .activation = context_.config.activation});
  record.activated = context_.kept_unless_cheap(activated);
  if (mode == parallel::Mode::replay) return {.saved = std::move(saved)};
  const Dropout dropout = context_.dropout(DropoutSite::mlp_out, layer_, mode);
  return {down_.forward(activated, tokens, context_.residual_epilogue(micro_batch, dropout, residual)),
          std::move(saved)};
}

Tensor Mlp::backward(int micro_batch, const Tensor& x, parallel::Saved& saved, const Tensor& dy,
                     parallel::WgradQueue& queue) const {
  auto& record = static_cast<MlpRecord&>(saved);
  const Activation activation = context_.config.activation;
  if (!record.activated) {
    record.activated = new_activated(record.hidden.rows);
    context_.device.activate({activation, record.hidden, record.activated});
  }
  const Dropout dropout = context_.dropout(DropoutSite::mlp_out, layer_, parallel::Mode::train);
  down_.backward_through(activation, record.hidden, record.activated,
                         context_.dropped(micro_batch, dropout, dy), queue);
  record.activated = {};
  return up_.backward(x, record.hidden, queue);
}

}  // namespace weft::model
