// The second half of a block: an MLP, or a mixture of experts.
#pragma once

#include "model/context.hpp"

namespace weft {

class FeedForward {
 public:
  virtual ~FeedForward() = default;

  // x, residual: [tokens, width]. The output is residual + the network's, and in a replay absent.
  virtual LayerOutput forward(int micro_batch, const Tensor& x, const Tensor& residual, Mode mode) const = 0;
  // Returns the gradient of x.
  virtual Tensor backward(int micro_batch, const Tensor& x, Saved& saved, const Tensor& dy,
                          WeightQueue& queue) const = 0;
};

}  // namespace weft
