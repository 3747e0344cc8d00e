// One transformer block: attention and a feed-forward network, each after a norm and beside the residual.
#pragma once

#include "model/feed_forward.hpp"
#include "model/self_attention.hpp"

namespace weft {

class Block final : public Layer {
 public:
  Block(Context& context, UnitId unit, int layer);

  LayerOutput forward(int micro_batch, const Tensor& x, Mode mode) override;
  Tensor backward(int micro_batch, Saved& saved, const Tensor& dy, WeightQueue& queue) override;

 private:
  Context& context_;
  std::string prefix_;
  SelfAttention attention_;
  std::unique_ptr<FeedForward> mlp_;
  Normalizer attention_norm_, mlp_norm_;
};

}  // namespace weft
