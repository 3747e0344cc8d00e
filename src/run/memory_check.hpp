// The check before step 1: will the predicted memory fit what the device has?
#pragma once

#include "plan/memory_estimate.hpp"
#include "run/run_setup.hpp"

namespace weft::run {

// This rank's.
plan::MemoryEstimate estimate_memory(const RunSetup& setup, const engine::Machine& machine);
// Collective, once the groups are connected. Refuses a run that cannot fit, and warns of one that may not.
void check_memory(const plan::MemoryEstimate& estimate, const engine::Machine& machine);

}  // namespace weft::run
