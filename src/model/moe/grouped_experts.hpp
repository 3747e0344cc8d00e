// The experts that this rank holds: gated MLPs, multiplied by grouped GEMMs. Over tensor ranks each is a
// column and then a row layer, so outputs and input gradients are only this rank's terms.
#pragma once

#include "model/moe/expert_bias.hpp"
#include "model/sublayer.hpp"
#include "parallel/expert/token_dispatcher.hpp"

namespace weft::model {

class GroupedExperts {
 public:
  // The rows of one round, and what was computed from them.
  struct Pool {
    parallel::TokenDispatcher::Round round;
    GemmOperand input;  // [pool rows, hidden]
    Tensor preactivation;
    GemmOperand activated;
    Tensor ones;  // For the biases, if there are any.
  };
  // What the backward pass of a pool's parts leaves for its wgrad.
  struct Gradients {
    GemmOperand doutput, dpreactivation;
    Tensor pool_doutput;  // In FP8, `doutput` loses its values.
  };

  GroupedExperts(const BlockPlace& place, const MoESpec& spec)
      : GroupedExperts(place, spec, declare(place, spec)) {}

  Pool new_pool(parallel::TokenDispatcher::Round round, const Tensor& input) const;
  // Fills the part's rows of the pool, and of `output` if that is given. `keeps` is for a pool that wgrad
  // takes.
  void forward(Pool& pool, const parallel::PoolPart& part, const Tensor& output, bool keeps) const;
  // Makes `activated` again, if it was not kept.
  void restore(Pool& pool) const;
  // Overwrites the part's rows of dinput, and of the pool's `preactivation`.
  void dgrad(const Pool& pool, const parallel::PoolPart& part, Gradients& gradients,
             const Tensor& dinput) const;
  void queue_wgrad(const Pool& pool, const Gradients& gradients, parallel::WgradQueue& queue) const;

 private:
  struct Held {
    std::vector<parallel::ParameterId> gates_and_ups, downs, inner_biases, outer_biases;

    WeightOptions options() const { return {.experts = static_cast<int>(downs.size()), .takes_fp8 = true}; }
  };

  static Held declare(const BlockPlace& place, const MoESpec& spec);
  GroupedExperts(const BlockPlace& place, const MoESpec& spec, const Held& held)
      : context_(place.context),
        expert_(spec.expert),
        gates_and_ups_(context_, held.gates_and_ups, held.options()),
        downs_(context_, held.downs, held.options()),
        inner_bias_(context_, held.inner_biases, true),
        outer_bias_(context_, held.outer_biases, context_.mesh.place().tp == 0) {}

  const parallel::ParallelContext& context_;
  const MlpSpec& expert_;
  // Expert below expert: [experts·2·intermediate, hidden] and [experts·hidden, intermediate].
  Weight gates_and_ups_, downs_;
  ExpertBias inner_bias_,
      outer_bias_;  // The tensor ranks' outputs are summed, so only the first adds the outer one.
};

}  // namespace weft::model
