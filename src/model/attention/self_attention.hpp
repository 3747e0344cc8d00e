// A block's attention: projections, head norms, RoPE, and attention itself.
#pragma once

#include <optional>

#include "model/norm_layer.hpp"

namespace weft::model {

// The heads that a tensor rank computes. Key/value heads are cut into as many shards as both they and the
// ranks allow. Ranks that share a shard each compute all of it, and read the heads that their queries need.
struct HeadShare {
  int kv_shards = 1;
  Range queries, keys;

  explicit HeadShare(const Context& context);
};

class SelfAttention {
 public:
  struct Record {
    NormLayer::Record query_norm, key_norm;
    Tensor q, k, v;  // As attention saw them.
    Tensor out, lse;
  };

  SelfAttention(Context& context, parallel::UnitId unit, int layer, const std::string& prefix);

  // x, residual: [tokens, width]. The result's y is residual + the attention's projected output. If the
  // result has an x, that sum is still to be run, by the next norm.
  BiasDropoutAdd forward(int micro_batch, const Tensor& x, const Tensor& residual, parallel::Mode mode,
                         Record& record) const;
  // Returns the gradient of x.
  Tensor backward(int micro_batch, const Tensor& x, Record record, const Tensor& dy,
                  parallel::WgradQueue& queue) const;

 private:
  // Column ranges of the joined projection.
  Range query_columns() const { return {0, query_width_}; }
  Range key_columns() const { return {query_width_, query_width_ + key_width_}; }
  Range value_columns() const { return key_columns().shifted(key_width_); }
  int64_t sliding_window() const { return context_.config.blocks[layer_].sliding_window; }
  void rotate(int micro_batch, const Tensor& queries_and_keys, bool inverse) const;
  AttentionInputs inputs(const Record& record, parallel::Mode mode) const;

  Context& context_;
  int layer_;
  HeadShare heads_;
  int64_t query_width_;
  int64_t key_width_;
  parallel::Linear qkv_, out_;
  std::optional<NormLayer> query_norm_, key_norm_;
};

}  // namespace weft::model
