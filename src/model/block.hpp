// One transformer block. It owns the residual stream: the norms and dropout around its sublayers, and the
// sums.
#pragma once

#include <vector>

#include "model/norm_layer.hpp"
#include "model/sublayer.hpp"

namespace weft::model {

class Block final : public parallel::Layer {
 public:
  Block(const BlockPlace& place, ForwardContexts& micro_batches);

  parallel::LayerOutput forward(int micro_batch, const Tensor& x, parallel::Mode mode) override;
  Tensor backward(int micro_batch, parallel::Saved& saved, const Tensor& dy,
                  parallel::WgradQueue& queue) override;

 private:
  struct Branch {
    std::unique_ptr<Sublayer> body;
    DropoutSite dropout_site;
    std::optional<NormLayer> before, after;
  };

  const parallel::ParallelContext& context_;
  ForwardContexts& micro_batches_;
  int layer_;
  float dropout_rate_, branch_scale_;
  std::vector<Branch> branches_;
  std::optional<parallel::ParameterId> output_scale_;
};

}  // namespace weft::model
