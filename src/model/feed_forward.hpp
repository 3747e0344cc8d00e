// The second half of a block: an MLP, or a mixture of experts.
#pragma once

#include "model/context.hpp"

namespace weft::model {

class FeedForward {
 public:
  virtual ~FeedForward() = default;

  // x, residual: [tokens, width]. The output is residual + the network's, and in a replay absent.
  virtual parallel::LayerOutput forward(int micro_batch, const Tensor& x, const Tensor& residual,
                                        parallel::Mode mode) const = 0;
  // Returns the gradient of x.
  virtual Tensor backward(int micro_batch, const Tensor& x, parallel::Saved& saved, const Tensor& dy,
                          parallel::WgradQueue& queue) const = 0;
};

}  // namespace weft::model
