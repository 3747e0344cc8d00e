#include "model/attention/self_attention.hpp"

#include <numeric>

namespace weft::model {
namespace {

parallel::LinearSpec qkv_spec(const Context& context, const HeadShare& heads, const std::string& prefix) {
  const DecoderConfig& config = context.config;
  const bool by_heads = context.options.plan.splits_heads();
  const int kv_shards = by_heads ? heads.kv_shards : 0;
  const int64_t queries = int64_t{config.heads} * config.head_dim;
  const int64_t keys = int64_t{config.kv_heads} * config.head_dim;
  const std::vector<std::string>& names = config.names.qkv;
  parallel::LinearSpec spec{.in_features = config.hidden_size,
                            .has_bias = config.qkv_bias,
                            .input_major = config.input_major_weights,
                            .init_std = config.init_std,
                            .split = context.options.plan.qkv};
  if (names.size() == 1) {
    spec.projections = {
        {.name = prefix + names[0], .features = queries + 2 * keys, .sections = by_heads ? 3 : 1}};
  } else {
    spec.projections = {{prefix + names[0], queries},
                        {prefix + names[1], keys, kv_shards},
                        {prefix + names[2], keys, kv_shards}};
  }
  return spec;
}

parallel::LinearSpec out_spec(const Context& context, const std::string& prefix) {
  const DecoderConfig& config = context.config;
  return {.projections = {{prefix + config.names.attention_out, config.hidden_size}},
          .in_features = int64_t{config.heads} * config.head_dim,
          .has_bias = config.attention_out_bias,
          .input_major = config.input_major_weights,
          .init_std = config.residual_init_std,
          .split = context.options.plan.attention_out};
}

}  // namespace

HeadShare::HeadShare(const Context& context)
    : queries{0, context.config.heads}, keys{0, context.config.kv_heads} {
  if (!context.options.plan.splits_heads()) return;
  const Group& ranks = context.mesh.tp();
  kv_shards = std::gcd(ranks.size(), context.config.kv_heads);
  queries = context.own_part(context.config.heads);
  keys = part_of(context.config.kv_heads, kv_shards, ranks.rank() / (ranks.size() / kv_shards));
}

SelfAttention::SelfAttention(Context& context, parallel::UnitId unit, int layer, const std::string& prefix)
    : context_(context),
      layer_(layer),
      heads_(context),
      query_width_(heads_.queries.size() * context.config.head_dim),
      key_width_(heads_.keys.size() * context.config.head_dim),
      qkv_(context, unit, qkv_spec(context, heads_, prefix)),
      out_(context, unit, out_spec(context, prefix)) {
  const DecoderConfig& config = context.config;
  if (!config.query_key_norm) return;
  const parallel::Placement over_all_heads{.partial_gradient = context.options.plan.splits_heads()};
  query_norm_.emplace(context, unit, prefix + config.names.query_norm, config.head_dim, over_all_heads);
  key_norm_.emplace(context, unit, prefix + config.names.key_norm, config.head_dim, over_all_heads);
}

void SelfAttention::rotate(int micro_batch, const Tensor& queries_and_keys, bool inverse) const {
  if (context_.config.learned_positions()) return;
  context_.device.rope({.x = queries_and_keys,
                        .table = context_.rope_table,
                        .positions = context_.batches[micro_batch].positions(),
                        .inverse = inverse});
}

AttentionInputs SelfAttention::inputs(const Record& record, parallel::Mode mode) const {
  const DecoderConfig& config = context_.config;

  const int group = config.heads / config.kv_heads;
  return {.q = record.q,
          .k = record.k,
          .v = record.v,

          .head_dim = config.head_dim,
          .group = group,
          .head_offset = static_cast<int>(heads_.queries.begin - heads_.keys.begin * group),
          .scale = config.blocks[layer_].attention_scale,
          .dropout = context_.dropout(DropoutSite::attention, layer_, mode),
          .first_global_head = static_cast<int>(heads_.queries.begin)};
}

BiasDropoutAdd SelfAttention::forward(int micro_batch, const Tensor& x, const Tensor& residual,
                                      parallel::Mode mode, Record& record) const {
  const Tensor qkv = qkv_.forward(x, context_.batches[micro_batch].tokens());
  Tensor qk = qkv.slice_cols({0, key_columns().end});
  if (query_norm_) {
    qk = context_.device.allocate_like(qk);
    query_norm_->forward(qkv.slice_cols(query_columns()), record.query_norm, qk.slice_cols(query_columns()));
    key_norm_->forward(qkv.slice_cols(key_columns()), record.key_norm, qk.slice_cols(key_columns()));
  }
  rotate(micro_batch, qk, false);
  record.q = qk.slice_cols(query_columns());
  record.k = qk.slice_cols(key_columns());
  record.v = qkv.slice_cols(value_columns());

  const AttentionInputs in = inputs(record, mode);
  record.out = context_.device.allocate_like(record.q);
  record.lse = context_.device.allocate(DType::fp32, qkv.rows, in.heads());
  const Attention call{.in = in, .out = record.out, .lse = record.lse};
  if (context_.pass.cache != nullptr) {
    context_.pass.cache->attend(layer_, call, sliding_window());
  } else {
    context_.batches[micro_batch].attention().forward(call, sliding_window());
  }

  const Dropout dropout = context_.dropout(DropoutSite::attention_out, layer_, mode);
  BiasDropoutAdd sum;
  parallel::Epilogue epilogue = context_.residual_epilogue(micro_batch, dropout, residual);
  epilogue.deferred = &sum;
  sum.y = out_.forward(record.out, qkv.rows, epilogue);
  return sum;
}

Tensor SelfAttention::backward(int micro_batch, const Tensor& x, Record record, const Tensor& dy,
                               parallel::WgradQueue& queue) const {
  Device& device = context_.device;
  const Dropout dropout = context_.dropout(DropoutSite::attention_out, layer_, parallel::Mode::train);
  const Tensor dout = out_.backward(record.out, context_.dropped(micro_batch, dropout, dy), queue);
  const Tensor delta = device.allocate_like(record.lse);
  device.attention_delta({.out = record.out, .dout = dout, .delta = delta});
  record.out = {};

  const Tensor dqkv = context_.activation(dout.rows, value_columns().end);
  context_.batches[micro_batch].attention().backward({.in = inputs(record, parallel::Mode::train),
                                                      .dout = dout,
                                                      .lse = record.lse,
                                                      .delta = delta,
                                                      .dq = dqkv.slice_cols(query_columns()),
                                                      .dk = dqkv.slice_cols(key_columns()),
                                                      .dv = dqkv.slice_cols(value_columns())},
                                                     sliding_window());
  rotate(micro_batch, dqkv.slice_cols({0, key_columns().end}), true);
  if (query_norm_) {
    query_norm_->backward(record.query_norm, dqkv.slice_cols(query_columns()));
    key_norm_->backward(record.key_norm, dqkv.slice_cols(key_columns()));
  }
  record = {};
  return qkv_.backward(x, dqkv, queue);
}

}  // namespace weft::model
