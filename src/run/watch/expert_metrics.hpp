// How evenly a step's tokens went to the experts.
#pragma once

#include "base/json.hpp"
#include "engine/trainer.hpp"

namespace weft::run {

// Adds aux_loss, expert_load and expert_imbalance to a row of metrics.jsonl.
void add_expert_metrics(const engine::StepResult& result, int64_t experts, int64_t sequences, Json& row);

}  // namespace weft::run
