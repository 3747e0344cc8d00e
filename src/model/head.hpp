// The decoder's last layer: the final norm, the logits and the loss.
//
// The logits exist for only a slice of tokens at a time. The loss's scale is known beforehand, so the forward
// pass takes each slice straight through its backward pass too, and keeps only the input's gradient.
#pragma once

#include "model/normalizer.hpp"

namespace weft {

class Head final : public Layer {
 public:
  Head(Context& context, UnitId unit, ParameterId token_table);

  LayerOutput forward(int micro_batch, const Tensor& x, Mode mode) override;
  Tensor backward(int micro_batch, Saved& saved, const Tensor& dy, WeightQueue& queue) override;
  bool is_block() const override { return false; }

 private:
  // x: [tokens, width]; returns fp32 [tokens, vocabulary].
  Tensor logits_of(const Tensor& x) const;
  // Adds the slice's loss. If it trains, it adds the weight's gradient and turns x into its own gradient.
  void score(const Tensor& x, const Tensor& targets, bool trains) const;

  Context& context_;
  Normalizer norm_;
  ParameterId weight_;
};

}  // namespace weft
