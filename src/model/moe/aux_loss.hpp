// The loss that balances the experts' load. For each sequence and layer it is E·Σ f·P, where f is an expert's
// assignments for each token and P its mean probability. It is the same on every layout.
#pragma once

#include "model/sublayer.hpp"

namespace weft::model {

class AuxLoss {
 public:
  // "expert_load": [layers, experts], the tokens sent to each. "aux_loss": before its coefficient, summed
  // over the sequences and averaged over the MoE layers.
  static parallel::Metrics::Fields metrics(const DecoderConfig& config) {
    return {{"expert_load", int64_t{config.layers()} * config.experts(), true}, {"aux_loss", 1, true}};
  }

  AuxLoss(const BlockPlace& place, const MoESpec& spec);

  // sums: [sequences, 2·experts], those of `RouteSums` over whole sequences. Returns the `slopes` of
  // `RouteBackward`, which are absent if this rank has none to add.
  Tensor forward(const ForwardContext& forward, const float* sums, parallel::Mode mode) const;

 private:
  const parallel::ParallelContext& context_;
  const MoESpec& spec_;
  int layer_;
  double moe_layers_;
};

}  // namespace weft::model
