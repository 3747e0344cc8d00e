// The decoder's first layer: token embeddings, and learned positions where the family has them.
#pragma once

#include <optional>

#include "model/context.hpp"

namespace weft {

class Embedding final : public Layer {
 public:
  Embedding(Context& context, UnitId unit);

  ParameterId token_table() const { return tokens_; }
  LayerOutput forward(int micro_batch, const Tensor& x, Mode mode) override;
  Tensor backward(int micro_batch, Saved& saved, const Tensor& dy, WeightQueue& queue) override;
  bool is_block() const override { return false; }

 private:
  // Positions that are split as the tokens are join them before the ranks' parts are put together.
  bool positions_are_split() const {
    return positions_ && context_.options.plan.position_table != Axis::none;
  }
  // The part of the table that this rank holds.
  Box own_box(ParameterId table) const { return context_.store.local_shape(table).sections.front().global; }
  void look_up(ParameterId table, const Tensor& ids, const Tensor& y, bool accumulate) const;
  void add_gradient(ParameterId table, const SortedIds& ids, const Tensor& dy) const;

  Context& context_;
  ParameterId tokens_;
  std::optional<ParameterId> positions_;
};

}  // namespace weft
