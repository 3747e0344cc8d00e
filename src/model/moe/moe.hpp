// A mixture of experts that drops no token. Only the first round of the exchange keeps its activations; the
// backward pass computes any further ones again, so that memory stays bounded under any routing.
#pragma once

#include "model/feed_forward.hpp"
#include "model/moe/grouped_experts.hpp"
#include "model/moe/router.hpp"
#include "parallel/expert/token_dispatcher.hpp"

namespace weft::model {

class MoE final : public FeedForward {
 public:
  MoE(Context& context, parallel::UnitId unit, int layer, const std::string& prefix);

  parallel::LayerOutput forward(int micro_batch, const Tensor& x, const Tensor& residual,
                                parallel::Mode mode) const override;
  Tensor backward(int micro_batch, const Tensor& x, parallel::Saved& saved, const Tensor& dy,
                  parallel::WgradQueue& queue) const override;

 private:
  // x: [tokens, width]; returns [tokens·k, width], sorted by expert.
  Tensor sorted_rows(const Tensor& x, const Routing& routing) const;
  GroupedExperts::Pool fill_pool(const parallel::TokenDispatcher& exchange, int round,
                                 const Tensor& sorted) const;

  Context& context_;
  Router router_;
  GroupedExperts experts_;
};

}  // namespace weft::model
