// A block's MLP, plain or gated as in SwiGLU.
#pragma once

#include "model/sublayer.hpp"

namespace weft::model {

class Mlp final : public Sublayer {
 public:
  Mlp(const BlockPlace& place, const MlpSpec& spec);

  Output forward(ForwardContext& forward, const Input& input) const override;
  Tensor backward(ForwardContext& forward, const GemmOperand& x, std::unique_ptr<parallel::Saved> saved,
                  Tensor dy, parallel::WgradQueue& queue) const override;

 private:
  Tensor new_activated(int64_t tokens) const {
    return context_.activation(tokens, up_.out_features() / (gated_ ? 2 : 1));
  }

  const parallel::ParallelContext& context_;
  Activation activation_;
  bool gated_;
  Linear up_, down_;
};

}  // namespace weft::model
