#include "model/attention/self_attention.hpp"

#include "base/assert.hpp"

namespace weft::model {
namespace {

// One tensor has one count of shards. So where ranks share the keys of a fused one, they share its queries
// too.
LinearSpec qkv_spec(const BlockPlace& place, const AttentionSpec& attention, const HeadShare& heads) {
  const int kv_shards = place.context.plan.splits_heads() ? heads.kv_shards : 0;
  const int64_t queries = int64_t{attention.heads} * attention.head_dim * (attention.output_gate ? 2 : 1);
  const int64_t keys = int64_t{attention.kv_heads} * attention.head_dim;
  std::vector<LinearSpec::Projection> projections{{attention.qkv[0], queries}};
  if (attention.is_fused())
    projections = {{attention.qkv[0], queries + 2 * keys, kv_shards, {queries, keys, keys}}};
  for (size_t i = 1; i < attention.qkv.size(); ++i)
    projections.push_back({attention.qkv[i], keys, kv_shards});
  return place.linear(projections, place.config.hidden_size, place.context.plan.qkv, attention.qkv_bias);
}

std::optional<NormLayer> head_norm(const BlockPlace& place, const AttentionSpec& attention,
                                   const std::optional<NormSpec>& norm, int heads, int shards) {
  const bool is_split = place.context.plan.splits_heads();
  if (!attention.norms_span_heads)
    return place.norm(norm, attention.head_dim, {.partial_gradient = is_split});
  const parallel::Placement with_heads{.axis = parallel::Axis::cols,
                                       .shards = shards,
                                       .partial_gradient = shards < place.context.mesh.shape().tp};
  return place.norm(norm, int64_t{heads} * attention.head_dim, is_split ? with_heads : parallel::Placement{});
}

}  // namespace

struct SelfAttention::Record final : parallel::Saved {
  NormLayer::Record query_norm, key_norm, value_norm;
  AttentionCore::Record core;
  Tensor gate;
  GemmOperand projected;  // The output projection's input, as its wgrad takes it.
};

SelfAttention::SelfAttention(const BlockPlace& place, const AttentionSpec& spec)
    : context_(place.context),
      spec_(spec),
      layer_(place.layer),
      core_(place, spec),
      qkv_(context_, place.unit, qkv_spec(place, spec, core_.heads())),
      out_(context_, place.unit,
           place.linear({{spec.out, place.config.hidden_size}}, int64_t{spec.heads} * spec.head_dim,
                        context_.plan.attention_out, spec.out_bias, true)),
      columns_(find_columns()),
      query_norm_(head_norm(place, spec, spec.query_norm, spec.heads, context_.mesh.shape().tp)),
      key_norm_(head_norm(place, spec, spec.key_norm, spec.kv_heads, core_.heads().kv_shards)),
      value_norm_(
          place.norm(spec.value_norm, spec.head_dim, {.partial_gradient = context_.plan.splits_heads()})) {
  // Without norms RoPE works in place, on the queries and keys of the projection.
  WEFT_ASSERT(query_norm_ ? key_norm_.has_value() != spec.kv_lender.has_value()
                          : !key_norm_ && !spec.output_gate);
  WEFT_ASSERT(!keys_are_values() || (key_norm_ && value_norm_));
}

SelfAttention::Columns SelfAttention::find_columns() const {
  const HeadShare& heads = core_.heads();
  const int64_t width = qkv_.out_features(),
                key_width = spec_.kv_lender ? 0 : heads.keys.size() * spec_.head_dim;
  const Range values{width - (keys_are_values() ? 0 : key_width), width},
      keys{values.begin - key_width, values.begin};
  if (!spec_.is_fused()) return {{0, keys.begin}, keys, values};
  const Range own = heads.queries.shifted(-heads.keys.begin * (spec_.heads / spec_.kv_heads));
  return {{own.begin * spec_.head_dim, own.end * spec_.head_dim}, keys, values};
}

void SelfAttention::copy_half(const Tensor& projected, const Tensor& half, bool of_gates,
                              bool is_backward) const {
  const int64_t d = spec_.head_dim, heads = half.cols / d;
  const Tensor joined =
      projected.slice_cols({columns_.queries.begin + (of_gates ? d : 0), columns_.queries.end});
  context_.device.copy_heads(is_backward ? CopyHeads{half, joined, heads, d, d, 2 * d}
                                         : CopyHeads{joined, half, heads, d, 2 * d, d});
}

void SelfAttention::make_heads(ForwardContext& forward, const Tensor& projected, Record& record) const {
  Device& device = context_.device;
  auto& [q, k, v, out, lse] = record.core;
  q = projected.slice_cols(columns_.queries);
  k = projected.slice_cols(columns_.keys);
  v = keys_are_values() ? k : projected.slice_cols(columns_.values);
  if (spec_.output_gate) {
    q = context_.activation(q.rows, q.cols / 2);
    record.gate = device.allocate_like(q);
    copy_half(projected, q, false, false);
    copy_half(projected, record.gate, true, false);
  }
  const auto normalize = [&](const std::optional<NormLayer>& norm, Tensor& heads, NormLayer::Record& saved,
                             bool rotates) {
    if (!norm) return;
    const Tensor x = std::exchange(heads, device.allocate_like(heads));
    norm->forward_heads(x, saved, heads, rotates ? core_.rope_of(forward, heads, false) : Rope{});
  };
  normalize(query_norm_, q, record.query_norm, true);
  normalize(key_norm_, k, record.key_norm, true);
  normalize(value_norm_, v, record.value_norm, false);
  if (!query_norm_ && spec_.rope)
    device.rope(core_.rope_of(forward, projected.slice_cols({0, columns_.keys.end}), false));
  for (const auto& [kind, heads] :
       {std::pair{SideChannel::Kind::keys, &k}, {SideChannel::Kind::values, &v}}) {
    if (spec_.kv_lender) *heads = forward.side.values.at(channel(kind));
    if (spec_.lends_kv) forward.side.values[channel(kind)] = *heads;
  }
}

Sublayer::Output SelfAttention::forward(ForwardContext& forward, const Input& input) const {
  auto record = std::make_unique<Record>();
  const Uses uses{.wgrad = forward.keeps_inputs(input.mode)};
  GemmOperand x = qkv_.prepare(input.x, uses);
  const Tensor projected = qkv_.forward(x, forward.batch.tokens(), {}, {}, &forward);
  x = x.for_wgrad();
  make_heads(forward, projected, *record);
  core_.forward(forward, record->core);

  Tensor attended = record->core.out;
  if (record->gate) {
    attended = context_.device.allocate_like(attended);
    context_.device.gate({.x = record->core.out, .gate = record->gate, .y = attended});
  }
  const GemmOperand out = out_.prepare(attended, uses);
  record->projected = out.for_wgrad();
  return {out_.forward_open(out, projected.rows, input.addend, &forward), std::move(record), x};
}

Tensor SelfAttention::backward(ForwardContext& forward, const GemmOperand& x,
                               std::unique_ptr<parallel::Saved> saved, Tensor dy,
                               parallel::WgradQueue& queue) const {
  Device& device = context_.device;
  auto& record = static_cast<Record&>(*saved);
  const Tensor dout =
      out_.backward(std::exchange(record.projected, {}), std::exchange(dy, {}), queue, &forward);
  const Tensor dgate = record.gate ? device.allocate_like(dout) : Tensor{};
  if (dgate)
    device.gate_backward({.x = record.core.out, .gate = record.gate, .dy = dout, .dx = dout, .dgate = dgate});
  const Tensor delta = core_.start_backward(record.core, dout);

  const Tensor dprojected = context_.activation(dout.rows, qkv_.out_features());
  if (columns_.queries.size() < columns_.keys.begin)
    device.zero(dprojected.slice_cols({0, columns_.keys.begin}));
  const auto gradient_of = [&](const Tensor& heads, Range columns) {
    return heads.cols == columns.size() ? dprojected.slice_cols(columns) : device.allocate_like(heads);
  };
  const Tensor dq = gradient_of(record.core.q, columns_.queries),
               dk = gradient_of(record.core.k, columns_.keys),
               dv = gradient_of(record.core.v, columns_.values);
  core_.backward(forward, record.core, {.dout = dout, .delta = delta, .dq = dq, .dk = dk, .dv = dv});
  for (const auto& [kind, gradient] :
       {std::pair{SideChannel::Kind::keys, dk}, {SideChannel::Kind::values, dv}}) {
    if (spec_.kv_lender) forward.side.add_gradient(device, channel(kind), gradient);
    if (spec_.lends_kv) forward.side.take_gradient(device, channel(kind), gradient, true);
  }

  if (query_norm_) query_norm_->backward(record.query_norm, dq, dq, {}, core_.rope_of(forward, dq, true));
  if (key_norm_) key_norm_->backward(record.key_norm, dk, dk, {}, core_.rope_of(forward, dk, true));
  if (value_norm_)
    value_norm_->backward(record.value_norm, dv, keys_are_values() ? dk : dv,
                          keys_are_values() ? dk : Tensor{});
  if (!query_norm_ && spec_.rope)
    device.rope(core_.rope_of(forward, dprojected.slice_cols({0, columns_.keys.end}), true));
  if (dgate) {
    copy_half(dprojected, dq, false, true);
    copy_half(dprojected, dgate, true, true);
  }
  saved.reset();
  return qkv_.backward(x, dprojected, queue, &forward);
}

}  // namespace weft::model
