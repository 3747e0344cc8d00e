// A block's feed-forward network, plain or gated.
#pragma once

#include "model/feed_forward.hpp"

namespace weft::model {

class Mlp final : public FeedForward {
 public:
  Mlp(Context& context, parallel::UnitId unit, int layer, const std::string& prefix);

  parallel::LayerOutput forward(int micro_batch, const Tensor& x, const Tensor& residual,
                                parallel::Mode mode) const override;
  Tensor backward(int micro_batch, const Tensor& x, parallel::Saved& saved, const Tensor& dy,
                  parallel::WgradQueue& queue) const override;

 private:
  Tensor new_activated(int64_t tokens) const;

  Context& context_;
  int layer_;
  parallel::Linear up_, down_;
};

}  // namespace weft::model
