#include "model/layer_inputs.hpp"

#include <cmath>
#include <numbers>

namespace weft::model {
namespace {

constexpr float kHalfOfVariance = 1 / std::numbers::sqrt2_v<float>;

struct LayerInputGateRecord final : parallel::Saved {
  Tensor gate, gated;
};

// Dividing a norm's input by √hidden is the same as multiplying its epsilon by hidden.
NormSpec for_unscaled_input(NormSpec norm, int64_t hidden_size) {
  norm.epsilon *= static_cast<float>(hidden_size);
  return norm;
}

}  // namespace

LayerInputs::LayerInputs(const parallel::ParallelContext& context, const DecoderConfig& config,
                         parallel::UnitId unit)
    : context_(context),
      spec_(config.layer_inputs.value()),
      padding_token_(config.padding_token),
      table_(context.store.declare(unit,
                                   {.name = spec_.table + ".weight",
                                    .shape = {spec_.vocab_size, spec_.slices * spec_.width},
                                    .role = parallel::Role::embedding,
                                    .initializer = {.init_std = config.init_std, .zero_row = padding_token_},
                                    .placement = {parallel::Axis::rows, context.mesh.tp().size()}})),
      projection_(context, unit,
                  {.projections = {{spec_.projection, spec_.slices * spec_.width}},
                   .in_features = config.hidden_size,
                   .init_std = config.init_std,
                   .lora = config.tuning.lora}),
      norm_(context, unit, for_unscaled_input(spec_.norm, config.hidden_size), spec_.width,
            context.between_layers()) {}

LayerInputs::Record LayerInputs::forward(ForwardContext& forward, const Tensor& x) const {
  Device& device = context_.device;
  Record record{x};
  const Tensor all = norm_.forward(projection_.forward(x, x.rows, {}, {}, &forward), record.norm);
  const Tensor looked_up =
      context_.reduce_tokens(forward.batch.tokens(), all.cols, [&](Range rows, const Tensor& block) {
        device.lookup({.table = context_.store.weights().of(table_),
                       .ids = forward.batch.ids().slice_rows(rows),
                       .first_id = first_id(),
                       .y = block});
      });
  device.scale_add({.x = looked_up,
                    .y = all,
                    .x_scale = std::sqrt(static_cast<float>(spec_.width)) * kHalfOfVariance,
                    .addend = all,
                    .addend_scale = kHalfOfVariance});
  for (int block = 0; block < spec_.slices; ++block)
    forward.side.values[{SideChannel::Kind::layer_input, block}] = slice_of(all, block);
  return record;
}

Tensor LayerInputs::backward(ForwardContext& forward, const Record& record,
                             parallel::WgradQueue& queue) const {
  Device& device = context_.device;
  const Tensor dall = device.allocate_like(record.norm.x);
  for (int block = 0; block < spec_.slices; ++block)
    forward.side.take_gradient(device, {SideChannel::Kind::layer_input, block}, slice_of(dall, block));
  device.scale_add({.x = dall, .y = dall, .x_scale = kHalfOfVariance});
  if (!context_.store.entry(table_).is_stateless()) {
    queue.add([this, &forward, dall] {
      const Tensor dy = context_.gather_tokens(
          forward.scaled(std::sqrt(static_cast<float>(spec_.width)), dall), forward.batch.tokens());
      const SortedIds ids = forward.batch.sorted_ids({0, dy.rows}, padding_token_);
      context_.device.lookup_backward({.dy = dy,
                                       .ids = ids.ids,
                                       .order = ids.order,
                                       .first_id = first_id(),
                                       .dtable = context_.gradient_to_add_to(table_)});
    });
  }
  const Tensor dprojected = device.allocate_like(dall);
  norm_.backward(record.norm, dall, dprojected);
  return projection_.backward(record.x, dprojected, queue, &forward);
}

LayerInputGate::LayerInputGate(const BlockPlace& place, const LayerInputGateSpec& spec)
    : device_(place.context.device),
      channel_{SideChannel::Kind::layer_input, place.layer},
      activation_(spec.activation),
      gate_(place.context, place.unit,
            place.linear({{spec.gate, place.config.layer_inputs.value().width}}, place.config.hidden_size,
                         parallel::Split::none, false)),
      down_(place.context, place.unit,
            place.linear({{spec.down, place.config.hidden_size}}, gate_.out_features(), parallel::Split::none,
                         false, true)) {}

Sublayer::Output LayerInputGate::forward(ForwardContext& forward, const Input& input) const {
  auto record = std::make_unique<LayerInputGateRecord>();
  record->gate = gate_.forward(input.x, input.x.rows, {}, {}, &forward);
  record->gated = device_.allocate_like(record->gate);
  device_.gate({activation_, forward.side.values.at(channel_), record->gate, record->gated});
  return {down_.forward_open(record->gated, input.x.rows, input.addend, &forward), std::move(record),
          input.x};
}

Tensor LayerInputGate::backward(ForwardContext& forward, const GemmOperand& x,
                                std::unique_ptr<parallel::Saved> saved, Tensor dy,
                                parallel::WgradQueue& queue) const {
  const auto& record = static_cast<LayerInputGateRecord&>(*saved);
  const Tensor dinput = down_.backward(record.gated, dy, queue, &forward),
               dgate = device_.allocate_like(dinput);
  device_.gate_backward({activation_, forward.side.values.at(channel_), record.gate, dinput, dinput, dgate});
  forward.side.add_gradient(device_, channel_, dinput);
  return gate_.backward(x, dgate, queue, &forward);
}

}  // namespace weft::model
