#include "model/attention/attention_core.hpp"

#include <numeric>

namespace weft::model {

HeadShare::HeadShare(const AttentionSpec& spec, const parallel::TensorPlan& plan, int tp_size, int tp_rank)
    : queries{0, spec.heads}, keys{0, spec.kv_heads} {
  if (!plan.splits_heads()) return;
  kv_shards = std::gcd(tp_size, spec.kv_heads);
  queries = part_of(spec.heads, tp_size, tp_rank);
  keys = part_of(spec.kv_heads, kv_shards, tp_rank / (tp_size / kv_shards));
}

AttentionCore::AttentionCore(const BlockPlace& place, const AttentionSpec& spec)
    : context_(place.context),
      spec_(spec),
      layer_(place.layer),
      interleaves_(spec.rope && place.config.ropes[*spec.rope].interleaved),
      heads_(spec, context_.plan, context_.mesh.shape().tp, context_.mesh.place().tp) {
  if (spec.sinks.empty()) return;
  const parallel::Placement by_heads{parallel::Axis::cols, context_.mesh.shape().tp};
  sinks_ = context_.store.declare(
      place.unit, {.name = place.name_of(spec.sinks),
                   .shape = {spec.heads},
                   .role = parallel::Role::bias,
                   .initializer = {.init_std = place.config.init_std},
                   .placement = context_.plan.splits_heads() ? by_heads : parallel::Placement{}});
}

Rope AttentionCore::rope_of(ForwardContext& forward, const Tensor& x, bool inverse) const {
  if (!spec_.rope) return {};
  return {.x = x,
          .table = forward.rope_table(*spec_.rope),
          .positions = forward.batch.positions(),
          .inverse = inverse,
          .head_dim = spec_.head_dim,
          .interleaved = interleaves_};
}

AttentionInputs AttentionCore::inputs(const ForwardContext& forward, const Record& record) const {
  const int group = spec_.heads / spec_.kv_heads;
  return {.q = record.q,
          .k = record.k,
          .v = record.v,
          .head_dim = spec_.head_dim,
          .group = group,
          .head_offset = static_cast<int>(heads_.queries.begin - heads_.keys.begin * group),
          .scale = spec_.scale,
          .dropout = forward.dropout(spec_.dropout, DropoutSite::attention, layer_),
          .first_global_head = static_cast<int>(heads_.queries.begin),
          .soft_cap = spec_.soft_cap};
}

void AttentionCore::forward(ForwardContext& forward, Record& record) const {
  const AttentionInputs in = inputs(forward, record);
  record.out = context_.activation(in.q.rows, int64_t{in.heads()} * in.value_dim());
  record.lse = context_.device.allocate(DType::fp32, in.q.rows, in.heads());
  forward.attention().forward(layer_, {.in = in, .out = record.out, .lse = record.lse}, spec_.sliding_window);
  if (sinks_) context_.device.join_sinks({context_.store.weights().of(*sinks_), record.out, record.lse});
}

Tensor AttentionCore::start_backward(Record& record, const Tensor& dout) const {
  Device& device = context_.device;
  Tensor delta = device.allocate_like(record.lse);
  device.attention_delta({.out = std::exchange(record.out, {}), .dout = dout, .delta = delta});
  if (!sinks_) return delta;
  const Tensor terms = device.allocate_like(delta);
  device.sinks_backward({context_.store.weights().of(*sinks_), record.lse, delta, terms});
  device.add_column_sums({terms, context_.gradient_to_add_to(*sinks_)});
  return delta;
}

void AttentionCore::backward(ForwardContext& forward, const Record& record, AttentionBackward call) const {
  call.in = inputs(forward, record);
  call.lse = record.lse;
  forward.attention().backward(call, spec_.sliding_window);
}

}  // namespace weft::model
