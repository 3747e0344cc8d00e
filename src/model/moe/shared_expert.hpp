// An MoE beside a dense MLP that every token goes through.
#pragma once

#include "model/mlp.hpp"
#include "model/moe/moe.hpp"

namespace weft::model {

class MoEWithSharedExpert final : public Sublayer {
 public:
  MoEWithSharedExpert(const BlockPlace& place, const MoESpec& spec);

  Output forward(ForwardContext& forward, const Input& input) const override;
  Tensor backward(ForwardContext& forward, const GemmOperand& x, std::unique_ptr<parallel::Saved> saved,
                  Tensor dy, parallel::WgradQueue& queue) const override;

 private:
  Device& device_;
  const SharedExpertSpec& spec_;
  MoE routed_;
  Mlp mlp_;
  std::optional<NormLayer> before_, after_, after_routed_;
  std::optional<Linear> gate_;
};

}  // namespace weft::model
