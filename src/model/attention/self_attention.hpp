// A block's attention, with GQA: projections, QK norms, RoPE, and attention itself.
#pragma once

#include <optional>

#include "model/norm_layer.hpp"
#include "model/sublayer.hpp"

namespace weft::model {

// The heads that a tensor rank computes. KV heads are cut into as many shards as both they and the ranks
// allow. Ranks that share a shard each compute all of it, and read the heads that their queries need.
struct HeadShare {
  int kv_shards = 1;
  Range queries, keys;

  HeadShare(const AttentionSpec& spec, const parallel::TensorPlan& plan, int tp_size, int tp_rank);
};

class SelfAttention final : public Sublayer {
 public:
  SelfAttention(const BlockPlace& place, const AttentionSpec& spec);

  Output forward(ForwardContext& forward, const Input& input) const override;
  Tensor backward(ForwardContext& forward, const GemmOperand& x, std::unique_ptr<parallel::Saved> saved,
                  Tensor dy, parallel::WgradQueue& queue) const override;

 private:
  struct Record;

  // Column ranges of the joined projection.
  Range query_columns() const { return {0, heads_.queries.size() * spec_.head_dim}; }
  Range key_columns() const {
    return Range{0, heads_.keys.size() * spec_.head_dim}.shifted(query_columns().end);
  }
  Range value_columns() const { return key_columns().shifted(key_columns().size()); }
  Rope rope_of(ForwardContext& forward, const Tensor& heads, bool inverse) const;
  AttentionInputs inputs(const ForwardContext& forward, const Record& record) const;

  const parallel::ParallelContext& context_;
  const AttentionSpec& spec_;
  int layer_;
  HeadShare heads_;
  Linear qkv_, out_;
  std::optional<NormLayer> query_norm_, key_norm_;
};

}  // namespace weft::model
