#include "model/attention/delta_net.hpp"

#include <cmath>

namespace weft::model {
namespace {

// The order of the recurrent parts. Those before kB go through the convolution.
enum Part : uint8_t { kQ, kK, kV, kB, kA };

int head_shards(const parallel::ParallelContext& context) {
  return context.plan.splits_heads() ? context.mesh.shape().tp : 1;
}

std::vector<int64_t> qkv_sections(const DeltaNetSpec& spec) {
  const int64_t keys = int64_t{spec.key_heads} * spec.key_dim;
  return {keys, keys, int64_t{spec.value_heads} * spec.value_dim};
}

int64_t channels_of(const DeltaNetSpec& spec) { return 2 * qkv_sections(spec)[kK] + qkv_sections(spec)[kV]; }

parallel::ParameterId declare_by_heads(const BlockPlace& place, const DeltaNetSpec& net,
                                       parallel::ParameterSpec spec) {
  spec.name = place.name_of(net.name + "." + spec.name);
  if (place.context.plan.splits_heads()) {
    spec.placement = spec.is_matrix() ? parallel::Placement{parallel::Axis::rows, head_shards(place.context),
                                                            qkv_sections(net)}
                                      : parallel::Placement{parallel::Axis::cols, head_shards(place.context)};
  }
  return place.context.store.declare(place.unit, spec);
}

// x / √(the sum of its squares + 1e-6) · length, as an RMSNorm.
NormLayer unit_norm(const BlockPlace& place, int dim, float length) {
  const auto size = static_cast<float>(dim);
  return {
      place.context, place.unit, {.epsilon = 1e-6F / size, .gain_offset = length / std::sqrt(size)}, dim, {}};
}

}  // namespace

struct DeltaNet::Record final : parallel::Saved {
  std::vector<Tensor> parts;
  Tensor gate, states;
  NormLayer::Record norm;
  GemmOperand projected;  // The output projection's input, as its wgrad takes it.
};

struct DeltaNet::Mixed {
  std::array<Tensor, kB> convolved;
  std::array<NormLayer::Record, kV> norms;
  DeltaRuleInputs in;
};

DeltaNet::DeltaNet(const BlockPlace& place, const DeltaNetSpec& spec)
    : context_(place.context),
      spec_(spec),
      layer_(place.layer),
      key_heads_(spec.key_heads / head_shards(context_)),
      value_heads_(spec.value_heads / head_shards(context_)),
      in_(context_, place.unit,
          place.linear({{.name = spec.name + ".in_proj_qkv",
                         .features = channels_of(spec),
                         .sections = qkv_sections(spec)},
                        {spec.name + ".in_proj_z", qkv_sections(spec)[kV]},
                        {spec.name + ".in_proj_b", spec.value_heads},
                        {spec.name + ".in_proj_a", spec.value_heads}},
                       place.config.hidden_size, context_.plan.qkv, false)),
      out_(context_, place.unit,
           place.linear({{spec.name + ".out_proj", place.config.hidden_size}}, qkv_sections(spec)[kV],
                        context_.plan.attention_out, false, true)),
      conv_(declare_by_heads(place, spec,
                             {.name = "conv1d.weight",
                              .shape = {channels_of(spec), spec.conv_taps},
                              .role = parallel::Role::other,
                              .initializer = {.init_std = place.config.init_std}})),
      // The mean and the spread of the logarithm of a uniform draw up to 16, which is what `transformers`
      // takes.
      a_log_(declare_by_heads(place, spec,
                              {.name = "A_log",
                               .shape = {spec.value_heads},
                               .role = parallel::Role::bias,
                               .initializer = {.constant = 1.77F, .init_std = 1}})),
      dt_bias_(declare_by_heads(place, spec,
                                {.name = "dt_bias",
                                 .shape = {spec.value_heads},
                                 .role = parallel::Role::bias,
                                 .initializer = {.constant = 1}})),
      unit_norms_{unit_norm(place, spec.key_dim, 1 / std::sqrt(static_cast<float>(spec.key_dim))),
                  unit_norm(place, spec.key_dim, 1)},
      out_norm_(context_, place.unit, place.named({spec.name + ".norm", spec.norm_epsilon}), spec.value_dim,
                {.partial_gradient = context_.plan.splits_heads()}) {}

std::vector<Tensor> DeltaNet::recurrent_parts(const Tensor& projected) const {
  const int64_t keys = key_heads_ * spec_.key_dim, last = projected.cols - value_heads_;
  return {projected.slice_cols({0, keys}), projected.slice_cols({keys, 2 * keys}),
          projected.slice_cols({2 * keys, 2 * keys + value_heads_ * spec_.value_dim}),
          projected.slice_cols({last - value_heads_, last}), projected.slice_cols({last, projected.cols})};
}

Tensor DeltaNet::gate_part(const Tensor& projected) const {
  const int64_t end = projected.cols - 2 * value_heads_;
  return projected.slice_cols({end - value_heads_ * spec_.value_dim, end});
}

Range DeltaNet::own_channels(const parallel::HeadExchange& exchange, int part) const {
  const int64_t keys = key_heads_ * spec_.key_dim;
  return exchange.own(part == kV ? value_heads_ * spec_.value_dim : keys).shifted(part * keys);
}

// With a cache, the last inputs of the pass before go in front.
Tensor DeltaNet::convolve(ForwardContext& forward, int part, const Tensor& x, const Tensor& weight,
                          const Tensor& positions) const {
  Device& device = context_.device;
  const int64_t earlier = forward.pass.cache != nullptr ? spec_.conv_taps - 1 : 0;
  CausalConv call{x, weight, positions, context_.activation(earlier + x.rows, x.cols)};
  const Range fresh{earlier, call.y.rows};
  if (earlier > 0) {
    const Tensor history = forward.pass.cache->carried(layer_, part, x.dtype, earlier, x.cols);
    call.x = device.allocate_like(call.y);
    call.positions = device.indices(std::vector<int32_t>(call.y.rows, spec_.conv_taps));
    device.copy(history, call.x.slice_rows({0, earlier}));
    device.copy(x, call.x.slice_rows(fresh));
    device.copy(call.x.slice_rows({x.rows, fresh.end}), history);
  }
  device.causal_conv(call);
  return call.y.slice_rows(fresh);
}

DeltaNet::Mixed DeltaNet::mix(ForwardContext& forward, const std::vector<Tensor>& parts) const {
  const parallel::HeadExchange exchange = exchange_for(forward);
  parallel::WeightBuffers& weights = context_.store.weights();
  const Tensor positions = context_.mesh.shape().cp > 1 ? forward.batch.layout().text_order().positions
                                                        : forward.batch.positions();
  Mixed mixed;
  std::array<Tensor, kB> heads;
  for (const Part part : {kQ, kK, kV}) {
    mixed.convolved.at(part) = convolve(
        forward, part, parts[part], weights.of(conv_).slice_rows(own_channels(exchange, part)), positions);
    heads.at(part) = context_.device.allocate_like(parts[part]);
    context_.device.activate({Activation::silu, mixed.convolved.at(part), heads.at(part)});
    if (part != kV) heads.at(part) = unit_norms_.at(part).forward(heads.at(part), mixed.norms.at(part));
  }
  mixed.in = {.q = heads[kQ],
              .k = heads[kK],
              .v = heads[kV],
              .a = parts[kA],
              .b = parts[kB],
              .a_log = weights.of(a_log_).slice_cols(exchange.own(value_heads_)),
              .dt_bias = weights.of(dt_bias_).slice_cols(exchange.own(value_heads_)),
              .positions = positions,
              .key_dim = spec_.key_dim,
              .value_dim = spec_.value_dim};
  return mixed;
}

Sublayer::Output DeltaNet::forward(ForwardContext& forward, const Input& input) const {
  Device& device = context_.device;
  auto record = std::make_unique<Record>();
  const Uses uses{.wgrad = forward.keeps_inputs(input.mode)};
  const GemmOperand x = in_.prepare(input.x, uses);
  const Tensor projected = in_.forward(x, forward.batch.tokens(), {}, {}, &forward);
  const parallel::HeadExchange exchange = exchange_for(forward);
  record->parts = exchange.to_heads(recurrent_parts(projected)).parts;
  record->gate = gate_part(projected);
  if (context_.mesh.shape().cp > 1) {
    // So that the rest of the projection can go.
    record->gate = device.allocate_like(record->gate);
    device.copy(gate_part(projected), record->gate);
  }

  const Tensor out = device.allocate_like(record->gate);
  const parallel::HeadExchange::ByHeads own_out = exchange.room_for({out});
  DeltaRule rule{.in = mix(forward, record->parts).in, .out = own_out.parts.front()};
  rule.states = record->states = context_.activation(rule.in.state_rows(), spec_.value_dim);
  if (KvCache* cache = forward.pass.cache)
    rule.state = cache->carried(layer_, kB, DType::fp32, value_heads_ * spec_.key_dim, spec_.value_dim);
  device.delta_rule(std::exchange(rule, {}));
  exchange.to_tokens(own_out, {out});

  const Tensor gated = out_norm_.forward(out, record->norm);
  device.gate({Activation::silu, gated, record->gate, gated});
  const GemmOperand prepared = out_.prepare(gated, uses);
  record->projected = prepared.for_wgrad();
  return {out_.forward_open(prepared, projected.rows, input.addend, &forward), std::move(record),
          x.for_wgrad()};
}

Tensor DeltaNet::backward(ForwardContext& forward, const GemmOperand& x,
                          std::unique_ptr<parallel::Saved> saved, Tensor dy,
                          parallel::WgradQueue& queue) const {
  Device& device = context_.device;
  auto& record = static_cast<Record&>(*saved);
  const Tensor dout =
      out_.backward(std::exchange(record.projected, {}), std::exchange(dy, {}), queue, &forward);
  const Tensor dprojected = context_.activation(dout.rows, in_.out_features());
  device.gate_backward(
      {Activation::silu, out_norm_.repeat(record.norm), record.gate, dout, dout, gate_part(dprojected)});
  out_norm_.backward(std::exchange(record.norm, {}), dout, dout);

  const parallel::HeadExchange exchange = exchange_for(forward);
  const parallel::HeadExchange::ByHeads dparts = exchange.room_for(recurrent_parts(dprojected));
  const Mixed mixed = mix(forward, record.parts);
  const std::array dheads{device.allocate_like(mixed.in.q), device.allocate_like(mixed.in.k),
                          device.allocate_like(mixed.in.v)};
  const Range heads{0, mixed.in.heads()};
  const Tensor terms = device.allocate(DType::fp32, mixed.in.q.rows, 2 * heads.size());
  device.delta_rule_backward({.in = mixed.in,
                              .states = std::exchange(record.states, {}),
                              .dout = exchange.to_heads({dout}).parts.front(),
                              .dq = dheads[kQ],
                              .dk = dheads[kK],
                              .dv = dheads[kV],
                              .da = dparts.parts[kA],
                              .db = dparts.parts[kB],
                              .terms = terms});
  for (const auto& [id, columns] : {std::pair{a_log_, heads}, {dt_bias_, heads.shifted(heads.size())}})
    device.add_column_sums(
        {terms.slice_cols(columns), context_.gradient_to_add_to(id).slice_cols(exchange.own(value_heads_))});

  const Tensor dweight = context_.gradient_to_add_to(conv_);
  for (const Part part : {kQ, kK, kV}) {
    const Tensor& gradient = dheads.at(part);
    const Tensor& dconvolved = mixed.convolved.at(part);
    const Range channels = own_channels(exchange, part);
    if (part != kV) unit_norms_.at(part).backward(mixed.norms.at(part), gradient, gradient);
    device.activate_backward({Activation::silu, dconvolved, gradient, dconvolved});
    device.causal_conv_wgrad(
        {record.parts[part], dconvolved, mixed.in.positions, dweight.slice_rows(channels)});
    device.causal_conv({dconvolved, context_.store.weights().of(conv_).slice_rows(channels),
                        mixed.in.positions, dparts.parts[part], true});
  }
  saved.reset();
  exchange.to_tokens(dparts, recurrent_parts(dprojected));
  return in_.backward(x, dprojected, queue, &forward);
}

}  // namespace weft::model
