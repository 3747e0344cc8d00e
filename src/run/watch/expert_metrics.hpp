// How evenly a step's tokens went to the experts.
#pragma once

#include "run/session.hpp"

namespace weft::run {

// Adds aux_loss, expert_load and expert_imbalance to a row of metrics.jsonl.
void add_expert_metrics(const StepResult& result, int64_t experts, Json& row);

}  // namespace weft::run
