// The optimiser: its named state for what this rank holds of the trained parameters, and its step. That is
// AdamW's, or for the parameters that take it Muon's.
#pragma once

#include <optional>

#include "optim/config.hpp"
#include "optim/muon.hpp"
#include "parallel/metrics.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::optim {

struct Update {
  int64_t number = 1;  // Skipped steps do not count.
  double lr = 0;
  double loss_scale = 1;
};

class Optimizer {
 public:
  // An fp32 value for each element, zero at first. A checkpoint has it in /optimizer/NAME.
  struct State {
    std::string_view name;
    bool is_muons = false;
    parallel::BucketTensors tensors{};

    bool covers(const parallel::ParameterSpec& spec) const {
      return !spec.frozen && spec.takes_muon == is_muons;
    }
  };

  // Collective, after `store.allocate()`.
  Optimizer(parallel::ParameterStore& store, OptimizerConfig config);

  // The squared norm of the gradient, before the loss scale is undone.
  static parallel::Metrics::Fields metrics() { return {{"gradient_squares"}}; }
  const std::vector<State>& state() const { return state_; }
  // Sums `sums`, which has a "loss" and `metrics()`, over `world`, clips by the global norm and updates the
  // weights, unless the loss or a gradient on any rank is not finite. The gradients must be finished.
  void step(Group& world, parallel::Metrics& sums, const Update& update);

 private:
  // One for each scale of the learning rate. factor: fp32 [1, 1], as in `AdamW`.
  std::vector<AdamW> adamw_calls(const Tensor& factor, const Update& update);

  parallel::ParameterStore& store_;
  OptimizerConfig config_;
  std::vector<Rates> rates_;  // By parameter.
  std::vector<State> state_;
  std::optional<Muon> muon_;
};

}  // namespace weft::optim
