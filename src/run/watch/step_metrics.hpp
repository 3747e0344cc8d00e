// The fields of a step's row in metrics.jsonl.
#pragma once

#include "base/json.hpp"
#include "engine/trainer.hpp"
#include "job/job.hpp"

namespace weft::run {

Json step_metrics(engine::Trainer& trainer, int64_t step, const engine::StepResult& result,
                  double tokens_per_second, int64_t peak_bytes);

// Collective, after a step. Sets "layer_grad_norms" (unscaled, before clipping) and "layer_weight_norms"
// (after the update) in rank 0's `row`, each an object by layer name. They show where a loss spike began.
void add_layer_norms(job::HostGroup& job, model::Decoder& decoder, double loss_scale, Json& row);

}  // namespace weft::run
