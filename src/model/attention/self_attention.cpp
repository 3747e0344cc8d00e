#include "model/attention/self_attention.hpp"

#include <numeric>
#include <utility>

namespace weft::model {
namespace {

LinearSpec qkv_spec(const BlockPlace& place, const AttentionSpec& attention, const HeadShare& heads) {
  const bool by_heads = place.context.plan.splits_heads();
  const int kv_shards = by_heads ? heads.kv_shards : 0;
  const int64_t queries = int64_t{attention.heads} * attention.head_dim;
  const int64_t keys = int64_t{attention.kv_heads} * attention.head_dim;
  const auto name = [&](int i) { return place.name_of(attention.qkv[i]); };
  LinearSpec spec{.in_features = place.config.hidden_size,
                  .has_bias = attention.qkv_bias,
                  .input_major = place.config.input_major_weights,
                  .init_std = place.config.init_std,
                  .split = place.context.plan.qkv,
                  .lora = place.config.tuning.lora};
  if (attention.qkv.size() == 1) {
    WEFT_ASSERT(queries == keys);
    spec.projections = {{.name = name(0), .features = 3 * queries, .sections = by_heads ? 3 : 1}};
  } else {
    spec.projections = {{name(0), queries}, {name(1), keys, kv_shards}, {name(2), keys, kv_shards}};
  }
  return spec;
}

}  // namespace

struct SelfAttention::Record final : parallel::Saved {
  NormLayer::Record query_norm, key_norm;
  Tensor q, k, v;  // As attention saw them.
  Tensor out, lse;
  GemmOperand projected;  // `out` as its projection's wgrad takes it.
};

HeadShare::HeadShare(const AttentionSpec& spec, const parallel::TensorPlan& plan, int tp_size, int tp_rank)
    : queries{0, spec.heads}, keys{0, spec.kv_heads} {
  if (!plan.splits_heads()) return;
  kv_shards = std::gcd(tp_size, spec.kv_heads);
  queries = part_of(spec.heads, tp_size, tp_rank);
  keys = part_of(spec.kv_heads, kv_shards, tp_rank / (tp_size / kv_shards));
}

SelfAttention::SelfAttention(const BlockPlace& place, const AttentionSpec& spec)
    : context_(place.context),
      spec_(spec),
      layer_(place.layer),
      heads_(spec, context_.plan, context_.mesh.shape().tp, context_.mesh.place().tp),
      qkv_(context_, place.unit, qkv_spec(place, spec, heads_)),
      out_(context_, place.unit,
           {.projections = {{place.name_of(spec.out), place.config.hidden_size}},
            .in_features = int64_t{spec.heads} * spec.head_dim,
            .has_bias = spec.out_bias,
            .input_major = place.config.input_major_weights,
            .init_std = place.config.residual_init_std,
            .split = context_.plan.attention_out,
            .lora = place.config.tuning.lora}) {
  if (!spec.query_norm) return;
  const parallel::Placement over_all_heads{.partial_gradient = context_.plan.splits_heads()};
  query_norm_.emplace(context_, place.unit, place.named(*spec.query_norm), spec.head_dim, over_all_heads);
  key_norm_.emplace(context_, place.unit, place.named(*spec.key_norm), spec.head_dim, over_all_heads);
}

// With no x if the layer has no RoPE.
Rope SelfAttention::rope_of(ForwardContext& forward, const Tensor& heads, bool inverse) const {
  if (!spec_.rope) return {};
  return {.x = heads,
          .table = forward.rope_table(*spec_.rope),
          .positions = forward.batch.positions(),
          .inverse = inverse};
}

AttentionInputs SelfAttention::inputs(const ForwardContext& forward, const Record& record) const {
  const int group = spec_.heads / spec_.kv_heads;
  return {.q = record.q,
          .k = record.k,
          .v = record.v,
          .head_dim = spec_.head_dim,
          .group = group,
          .head_offset = static_cast<int>(heads_.queries.begin - heads_.keys.begin * group),
          .scale = spec_.scale,
          .dropout = forward.dropout(spec_.dropout, DropoutSite::attention, layer_),
          .first_global_head = static_cast<int>(heads_.queries.begin)};
}

Sublayer::Output SelfAttention::forward(ForwardContext& forward, const Input& input) const {
  auto record = std::make_unique<Record>();
  const Uses uses{.wgrad = forward.keeps_inputs(input.mode)};
  GemmOperand x = qkv_.prepare(input.x, uses);
  const Tensor qkv = qkv_.forward(x, forward.batch.tokens(), {}, {}, &forward);
  x = x.for_wgrad();
  Tensor qk = qkv.slice_cols({0, key_columns().end});
  if (query_norm_) {
    qk = context_.device.allocate_like(qk);
    const auto normalize = [&](const NormLayer& norm, Range columns, NormLayer::Record& saved) {
      const Tensor y = qk.slice_cols(columns);
      norm.forward_heads(qkv.slice_cols(columns), saved, y, rope_of(forward, y, false));
    };
    normalize(*query_norm_, query_columns(), record->query_norm);
    normalize(*key_norm_, key_columns(), record->key_norm);
  } else if (spec_.rope) {
    context_.device.rope(rope_of(forward, qk, false));
  }
  record->q = qk.slice_cols(query_columns());
  record->k = qk.slice_cols(key_columns());
  record->v = qkv.slice_cols(value_columns());

  const AttentionInputs in = inputs(forward, *record);
  record->out = context_.device.allocate_like(record->q);
  record->lse = context_.device.allocate(DType::fp32, qkv.rows, in.heads());
  forward.attention().forward(layer_, {.in = in, .out = record->out, .lse = record->lse},
                              spec_.sliding_window);
  const GemmOperand out = out_.prepare(record->out, uses);
  record->projected = out.for_wgrad();
  return {out_.forward_open(out, qkv.rows, input.addend, &forward), std::move(record), x};
}

Tensor SelfAttention::backward(ForwardContext& forward, const GemmOperand& x,
                               std::unique_ptr<parallel::Saved> saved, Tensor dy,
                               parallel::WgradQueue& queue) const {
  Device& device = context_.device;
  auto& record = static_cast<Record&>(*saved);
  const Tensor dout =
      out_.backward(std::exchange(record.projected, {}), std::exchange(dy, {}), queue, &forward);
  const Tensor delta = device.allocate_like(record.lse);
  device.attention_delta({.out = record.out, .dout = dout, .delta = delta});
  record.out = {};

  const Tensor dqkv = context_.activation(dout.rows, value_columns().end);
  const Tensor dq = dqkv.slice_cols(query_columns()), dk = dqkv.slice_cols(key_columns());
  forward.attention().backward({.in = inputs(forward, record),
                                .dout = dout,
                                .lse = record.lse,
                                .delta = delta,
                                .dq = dq,
                                .dk = dk,
                                .dv = dqkv.slice_cols(value_columns())},
                               spec_.sliding_window);
  if (query_norm_) {
    query_norm_->backward(record.query_norm, dq, dq, {}, rope_of(forward, dq, true));
    key_norm_->backward(record.key_norm, dk, dk, {}, rope_of(forward, dk, true));
  } else if (spec_.rope) {
    device.rope(rope_of(forward, dqkv.slice_cols({0, key_columns().end}), true));
  }
  saved.reset();
  return qkv_.backward(x, dqkv, queue, &forward);
}

}  // namespace weft::model
