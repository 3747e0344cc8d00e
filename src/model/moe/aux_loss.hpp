// A layer's `BalanceLoss`, and its metrics. It is taken over whole sequences, and so is the same on every
// layout.
#pragma once

#include "model/sublayer.hpp"

namespace weft::model {

class AuxLoss {
 public:
  // "expert_load": [layers, experts], the tokens sent to each. "aux_loss": before its coefficient, summed
  // over the sequences and averaged over the MoE layers.
  static parallel::Metrics::Fields metrics(const DecoderConfig& config) {
    return {{.name = "expert_load", .size = int64_t{config.layers()} * config.experts(), .is_count = true},
            {"aux_loss"}};
  }

  AuxLoss(const BlockPlace& place, const MoESpec& spec);

  // Both are as in `Route`. Returns the `slopes` of `RouteBackward`, which are absent if this rank has none
  // to add.
  Tensor forward(ForwardContext& forward, const Tensor& probabilities, const Tensor& experts,
                 parallel::Mode mode) const;

 private:
  const parallel::ParallelContext& context_;
  const MoESpec& spec_;
  int layer_;
  double moe_layers_;
};

}  // namespace weft::model
