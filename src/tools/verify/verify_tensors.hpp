// A layout's tensors against those of a model that rank 0 holds whole. Both calls are collective, and send
// the pieces that each rank owns to rank 0, a bounded amount at a time.
#pragma once

#include <vector>

#include "job/job.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::tools {

// `whole` is null on the other ranks.
void copy_weights(job::Job& job, parallel::ParameterStore& layout, parallel::ParameterStore* whole);

struct ScaledGradients {
  parallel::ParameterStore* store = nullptr;
  double loss_scale = 1;
};

// On rank 0, each parameter's L2 error over the norm of the whole model's gradient for it, or over a floor if
// that is larger. It is infinite if the layout's pieces do not add up to a trained tensor's size.
std::vector<double> gradient_errors(job::Job& job, const ScaledGradients& layout,
                                    const ScaledGradients& whole);

}  // namespace weft::tools
