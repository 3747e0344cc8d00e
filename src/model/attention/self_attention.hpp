// A block's attention, with GQA: projections, norms, RoPE, attention itself, and a gate on its output.
#pragma once

#include "model/attention/attention_core.hpp"

namespace weft::model {

class SelfAttention final : public Sublayer {
 public:
  SelfAttention(const BlockPlace& place, const AttentionSpec& spec);

  Output forward(ForwardContext& forward, const Input& input) const override;
  Tensor backward(ForwardContext& forward, const GemmOperand& x, std::unique_ptr<parallel::Saved> saved,
                  Tensor dy, parallel::WgradQueue& queue) const override;

 private:
  struct Record;

  // Of the joined projection. Those of a projection that is missing are empty.
  struct Columns {
    Range queries, keys, values;
  };

  Columns find_columns() const;
  SideChannel channel(SideChannel::Kind kind) const { return {kind, spec_.kv_lender.value_or(layer_)}; }
  bool keys_are_values() const { return spec_.qkv.size() == 2; }
  // Between the queries or the gates, and their halves of each head of the projection.
  void copy_half(const Tensor& projected, const Tensor& half, bool of_gates, bool is_backward) const;
  void make_heads(ForwardContext& forward, const Tensor& projected, Record& record) const;

  const parallel::ParallelContext& context_;
  const AttentionSpec& spec_;
  int layer_;
  AttentionCore core_;
  Linear qkv_, out_;
  Columns columns_;
  std::optional<NormLayer> query_norm_, key_norm_, value_norm_;
};

}  // namespace weft::model
