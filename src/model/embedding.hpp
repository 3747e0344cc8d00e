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
  void add_gradient(ParameterId table, const SortedIds& ids, const Tensor& dy) const;

  Context& context_;
  ParameterId tokens_;
  std::optional<ParameterId> positions_;
};

}  // namespace weft
