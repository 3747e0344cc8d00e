// The experts that this rank holds: gated MLPs, multiplied by grouped GEMMs. Over tensor ranks each is a
// column and then a row layer, so outputs and input gradients are only this rank's terms.
#pragma once

#include "model/sublayer.hpp"

namespace weft::model {

class GroupedExperts {
 public:
  // The rows of one round, and what was computed from them.
  struct Pool {
    ExpertOffsets offsets;
    Tensor input;  // [pool rows, hidden]
    Tensor preactivation, activated;

    // The rest is garbage.
    Tensor used_rows(const Tensor& tensor) const { return tensor.slice_rows({0, offsets.back()}); }
  };

  GroupedExperts(const BlockPlace& place, const MoESpec& spec)
      : GroupedExperts(place, spec, declare(place, spec)) {}

  // Fills in `preactivation` and `activated`, where they are absent.
  void complete(Pool& pool) const;
  void project(const Pool& pool, const Tensor& output) const {
    downs_.fprop(pool.used_rows(pool.activated), pool.used_rows(output), {}, pool.offsets);
  }
  // Overwrites dinput, and the pool's `preactivation`.
  void backward(const Pool& pool, const Tensor& doutput, const Tensor& dinput,
                parallel::WgradQueue& queue) const;

 private:
  struct Held {
    std::vector<parallel::ParameterId> gates_and_ups, downs;
  };

  static Held declare(const BlockPlace& place, const MoESpec& spec);
  GroupedExperts(const BlockPlace& place, const MoESpec& spec, const Held& held)
      : context_(place.context),
        expert_(spec.expert),
        gates_and_ups_(context_, held.gates_and_ups),
        downs_(context_, held.downs) {}

  const parallel::ParallelContext& context_;
  const MlpSpec& expert_;
  // Expert below expert: [experts·2·intermediate, hidden] and [experts·hidden, intermediate].
  Weight gates_and_ups_, downs_;
};

}  // namespace weft::model
