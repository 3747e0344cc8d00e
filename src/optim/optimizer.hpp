// An optimiser: its named state for what this rank holds of the parameters that are not frozen, and its step.
#pragma once

#include <memory>

#include "optim/config.hpp"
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
    parallel::BucketTensors tensors;
  };

  virtual ~Optimizer() = default;

  // The squared norm of the gradient, before the loss scale is undone.
  static parallel::Metrics::Fields metrics() { return {{"gradient_squares"}}; }
  const std::vector<State>& state() const { return state_; }
  // Sums `sums`, which has a "loss" and `metrics()`, over `world`, clips by the global norm and updates the
  // weights, unless the loss or a gradient on any rank is not finite. The gradients must be finished.
  void step(Group& world, parallel::Metrics& sums, const Update& update);

 protected:
  Optimizer(parallel::ParameterStore& store, const OptimizerConfig& config,
            std::span<const std::string_view> state_names);
  // Moves the masters and the held weights by gradient·factor, or not at all if the factor, fp32 [1, 1], is
  // NaN. All ranks call it, so it may gather whole matrices from their pieces.
  virtual void apply(const Tensor& factor, const Update& update) = 0;

  parallel::ParameterStore& store_;
  OptimizerConfig config_;
  std::vector<State> state_;
};

// After `store.allocate()`.
std::unique_ptr<Optimizer> make_optimizer(parallel::ParameterStore& store, const OptimizerConfig& config);
// Of the named state, for each trained element. The store has the master weight.
int64_t state_bytes_per_parameter();

}  // namespace weft::optim
