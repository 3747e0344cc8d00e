// A mixture of experts that drops no token. Only the first round of the exchange keeps its activations; the
// backward pass computes any further ones again, so that memory stays bounded under any routing.
#pragma once

#include "model/expert_bank.hpp"
#include "model/feed_forward.hpp"
#include "model/router.hpp"
#include "parallel/expert_exchange.hpp"

namespace weft {

class Mixture final : public FeedForward {
 public:
  Mixture(Context& context, UnitId unit, int layer, const std::string& prefix);

  LayerOutput forward(int micro_batch, const Tensor& x, const Tensor& residual, Mode mode) const override;
  Tensor backward(int micro_batch, const Tensor& x, Saved& saved, const Tensor& dy,
                  WeightQueue& queue) const override;

 private:
  // x: [tokens, width]; returns [tokens·k, width], sorted by expert.
  Tensor sorted_rows(const Tensor& x, const Routing& routing) const;
  ExpertBank::Pool fill_pool(const ExpertExchange& exchange, int round, const Tensor& sorted) const;

  Context& context_;
  Router router_;
  ExpertBank experts_;
};

}  // namespace weft
