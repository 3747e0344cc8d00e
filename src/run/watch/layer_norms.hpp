// The size of each layer's gradient and weights, which shows where a loss spike began.
#pragma once

#include "base/json.hpp"
#include "job/job.hpp"
#include "model/decoder.hpp"

namespace weft::run {

// Collective, after a step. Sets "layer_grad_norms" (unscaled, before clipping) and "layer_weight_norms"
// (after the update) in rank 0's `row`, each an object by layer name.
void add_layer_norms(job::Job& job, model::Decoder& decoder, double loss_scale, Json& row);

}  // namespace weft::run
