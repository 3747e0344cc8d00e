// AdamW with global clipping, over whatever share of the state this rank holds.
#pragma once

#include "optim/config.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::optim {

// A step's sums over all ranks.
struct StepTotals {
  double loss = 0;
  double gradient_squares = 0;  // Before the loss scale is undone.
  std::vector<double> host_terms;
};

// The totals as they build up on the device.
class TotalsOnDevice {
 public:
  explicit TotalsOnDevice(Device& device, int64_t host_terms = 0);

  Tensor loss() const { return values_.slice_cols({0, 1}); }
  Tensor gradient_squares() const { return values_.slice_cols({1, 2}); }
  // Numbers from the host that are to be summed with the others.
  void set_host_terms(const std::vector<double>& terms) const {
    device_.upload(terms.data(), values_.slice_cols({2, values_.cols}));
  }
  void sum_over(Group& group) const { group.all_reduce(values_).wait(); }
  // The one place in a step where the host waits for the device.
  StepTotals read() const;

 private:
  Device& device_;
  Tensor values_;
};

struct Update {
  int64_t number = 1;  // Skipped steps do not count.
  double lr = 0;
  double loss_scale = 1;
};

// Sums the totals over `world` and updates the weights, unless the loss or a gradient on any rank is not
// finite. The store's gradients must be finished.
void apply_update(Device& device, parallel::ParameterStore& store, Group& world, const TotalsOnDevice& totals,
                  const OptimizerConfig& optimizer, const Update& update);

}  // namespace weft::optim
