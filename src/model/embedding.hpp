// The decoder's first layer: token embeddings, and learned positions or per-layer inputs where the family has
// them.
#pragma once

#include <optional>

#include "model/config.hpp"
#include "model/forward_context.hpp"
#include "model/layer_inputs.hpp"
#include "parallel/layer.hpp"

namespace weft::model {

class Embedding final : public parallel::Layer {
 public:
  Embedding(const parallel::ParallelContext& context, const DecoderConfig& config, parallel::UnitId unit,
            ForwardContexts& micro_batches);

  parallel::ParameterId token_table() const { return tokens_; }
  parallel::LayerOutput forward(int micro_batch, const Tensor& x, parallel::Mode mode) override;
  Tensor backward(int micro_batch, parallel::Saved& saved, const Tensor& dstream,
                  parallel::WgradQueue& queue) override;
  bool is_block() const override { return layer_inputs_.has_value(); }

 private:
  // Positions that are split as the tokens are join them before the ranks' parts are put together.
  bool positions_are_split() const {
    return positions_ && context_.plan.position_table != parallel::Axis::none;
  }
  // The part of the table that this rank holds.
  Box own_box(parallel::ParameterId table) const { return context_.store.local_shape(table).boxes.front(); }
  void look_up(parallel::ParameterId table, const Tensor& ids, const Tensor& y, bool accumulate) const;
  void add_gradient(parallel::ParameterId table, const SortedIds& ids, const Tensor& dy) const;

  const parallel::ParallelContext& context_;
  const DecoderConfig& config_;
  ForwardContexts& micro_batches_;
  parallel::ParameterId tokens_;
  std::optional<parallel::ParameterId> positions_;
  std::optional<LayerInputs> layer_inputs_;
};

}  // namespace weft::model
