#include "model/attention/latent_attention.hpp"

namespace weft::model {
namespace {

LinearSpec down_spec(const BlockPlace& place, const AttentionSpec& attention, const LatentSpec& latent) {
  std::vector<LinearSpec::Projection> projections{{latent.kv.down, latent.kv.rank + latent.rotated_dim}};
  if (latent.query) projections.insert(projections.begin(), {latent.query->down, latent.query->rank});
  return place.linear(projections, place.config.hidden_size, parallel::Split::none, attention.qkv_bias);
}

}  // namespace

struct LatentAttention::Record final : parallel::Saved {
  NormLayer::Record query_norm, kv_norm;
  AttentionCore::Record core;
};

LatentAttention::LatentAttention(const BlockPlace& place, const AttentionSpec& spec)
    : context_(place.context),
      latent_(spec.latent.value()),
      plain_dim_(spec.head_dim - latent_.rotated_dim),
      core_(place, spec),
      down_(context_, place.unit, down_spec(place, spec, latent_)),
      query_up_(context_, place.unit,
                place.linear({{spec.qkv[0], int64_t{spec.heads} * spec.head_dim}},
                             latent_.query ? latent_.query->rank : place.config.hidden_size,
                             context_.plan.qkv, false)),
      kv_up_(context_, place.unit,
             place.linear({{spec.qkv[1], spec.heads * (plain_dim_ + latent_.value_dim)}}, latent_.kv.rank,
                          context_.plan.qkv, false)),
      out_(context_, place.unit,
           place.linear({{spec.out, place.config.hidden_size}}, int64_t{spec.heads} * latent_.value_dim,
                        context_.plan.attention_out, spec.out_bias, true)),
      query_norm_(latent_.query
                      ? place.norm(latent_.query->norm, latent_.query->rank, context_.between_layers())
                      : std::nullopt),
      kv_norm_(context_, place.unit, place.named(latent_.kv.norm), latent_.kv.rank,
               context_.between_layers()) {}

void LatentAttention::copy_keys_and_values(const Tensor& projected, const Tensor& k, const Tensor& v,
                                           bool is_backward) const {
  const int64_t heads = core_.heads().queries.size(), step = projected.cols / heads;
  for (CopyHeads call : {CopyHeads{projected, k, heads, plain_dim_, step, k.cols / heads},
                         {projected.slice_cols({plain_dim_, projected.cols}), v, heads, latent_.value_dim,
                          step, latent_.value_dim}}) {
    if (is_backward) std::swap(call.from, call.to), std::swap(call.from_step, call.to_step);
    context_.device.copy_heads(call);
  }
}

Sublayer::Output LatentAttention::forward(ForwardContext& forward, const Input& input) const {
  Device& device = context_.device;
  auto record = std::make_unique<Record>();
  auto& [q, k, v, out, lse] = record->core;
  const int64_t tokens = forward.batch.tokens(), heads = core_.heads().queries.size();
  const Tensor latents = down_.forward(input.x, tokens, {}, {}, &forward);
  q = query_up_.forward(
      query_norm_ ? query_norm_->forward(latents.slice_cols(query_latent()), record->query_norm) : input.x,
      tokens, {}, {}, &forward);
  k = device.allocate_like(q);
  v = context_.activation(tokens, heads * latent_.value_dim);
  copy_keys_and_values(kv_up_.forward(kv_norm_.forward(latents.slice_cols(kv_latent()), record->kv_norm),
                                      tokens, {}, {}, &forward),
                       k, v, false);

  const Tensor shared = context_.gather_tokens(latents.slice_cols(shared_key()), tokens);
  for (const Tensor& rotated : {rotated_part(q), shared}) device.rope(core_.rope_of(forward, rotated, false));
  device.copy_heads({shared, rotated_part(k), heads, shared.cols, 0, k.cols / heads});
  core_.forward(forward, record->core);
  return {out_.forward_open(out, tokens, input.addend, &forward), std::move(record), input.x};
}

Tensor LatentAttention::backward(ForwardContext& forward, const GemmOperand& x,
                                 std::unique_ptr<parallel::Saved> saved, Tensor dy,
                                 parallel::WgradQueue& queue) const {
  Device& device = context_.device;
  auto& record = static_cast<Record&>(*saved);
  const Tensor dout = out_.backward(record.core.out, std::exchange(dy, {}), queue, &forward);
  const Tensor delta = core_.start_backward(record.core, dout);
  const Tensor dq = device.allocate_like(record.core.q), dk = device.allocate_like(dq),
               dv = device.allocate_like(dout);
  core_.backward(forward, record.core, {.dout = dout, .delta = delta, .dq = dq, .dk = dk, .dv = dv});
  record.core = {};

  const int64_t heads = core_.heads().queries.size();
  const Tensor dshared = context_.activation(dout.rows, latent_.rotated_dim);
  device.copy_heads({rotated_part(dk), dshared, heads, dshared.cols, dk.cols / heads, 0});
  for (const Tensor& rotated : {rotated_part(dq), dshared})
    device.rope(core_.rope_of(forward, rotated, true));
  const Tensor dlatents = context_.activation(x.tokens(), shared_key().end);
  device.copy(context_.plan.splits_heads() ? context_.reduce_tokens(dshared) : dshared,
              dlatents.slice_cols(shared_key()));

  const auto through = [&](const Linear& up, const Tensor& gradient, const NormLayer& norm,
                           const NormLayer::Record& kept, Range latent) {
    norm.backward(kept, up.backward(norm.repeat(kept), gradient, queue, &forward),
                  dlatents.slice_cols(latent));
  };
  const Tensor dkv = context_.activation(dout.rows, kv_up_.out_features());
  copy_keys_and_values(dkv, dk, dv, true);
  through(kv_up_, dkv, kv_norm_, record.kv_norm, kv_latent());
  if (query_norm_) through(query_up_, dq, *query_norm_, record.query_norm, query_latent());
  Tensor dx = down_.backward(x, dlatents, queue, &forward);
  if (!query_norm_)
    device.bias_dropout_add({.x = dx, .y = dx, .addend = query_up_.backward(x, dq, queue, &forward)});
  return dx;
}

}  // namespace weft::model
