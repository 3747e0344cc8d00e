// Chooses each token's experts, and sorts the assignments by expert, all on the device.
#pragma once

#include "model/moe/aux_loss.hpp"

namespace weft::model {

// A token's k assignments are rows, sorted by expert.
struct Routing {
  Tensor probabilities, experts, weights;  // As in `Route`.
  Tensor slots, tokens, offsets;           // As in `SortByExpert`.
  Tensor slopes;                           // Of the aux loss; absent where it has no gradient.
};

class Router {
 public:
  Router(const BlockPlace& place, const MoESpec& spec);

  // x: [tokens, hidden]
  Routing forward(ForwardContext& forward, const Tensor& x) const;
  // Reports the routing's aux loss, and gives it its slopes.
  void add_aux_loss(ForwardContext& forward, Routing& routing, parallel::Mode mode) const {
    routing.slopes = aux_loss_.forward(forward, routing.probabilities, routing.experts, mode);
  }
  // Adds the gradient of x to dx. Like dweights, it is only this tensor rank's term.
  void backward(ForwardContext& forward, const Tensor& x, const Routing& routing, const Tensor& dweights,
                const Tensor& dx, parallel::WgradQueue& queue) const;

 private:
  Scoring scoring() const;
  void choose(ForwardContext& forward, const Tensor& x, Routing& routing) const;
  void review(ForwardContext& forward, Route call) const;

  const parallel::ParallelContext& context_;
  const MoESpec& spec_;
  int layer_;
  Weight weight_;
  std::optional<parallel::ParameterId> bias_, choice_bias_, expert_scales_;
  std::optional<NormLayer> norm_;
  AuxLoss aux_loss_;
};

}  // namespace weft::model
