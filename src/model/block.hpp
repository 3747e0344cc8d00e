// One transformer block: attention and a feed-forward network, each after a norm and beside the residual.
#pragma once

#include "model/attention/self_attention.hpp"
#include "model/feed_forward.hpp"

namespace weft::model {

class Block final : public parallel::Layer {
 public:
  Block(Context& context, parallel::UnitId unit, int layer);

  parallel::LayerOutput forward(int micro_batch, const Tensor& x, parallel::Mode mode) override;
  Tensor backward(int micro_batch, parallel::Saved& saved, const Tensor& dy,
                  parallel::WgradQueue& queue) override;

 private:
  Context& context_;
  std::string prefix_;
  SelfAttention attention_;
  std::unique_ptr<FeedForward> mlp_;
  NormLayer attention_norm_, mlp_norm_;
};

}  // namespace weft::model
