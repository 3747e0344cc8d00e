// A quick lower bound on a layout's memory: the schedule composes what its stages hold.
#pragma once

#include <vector>

#include "model/trace/layer_traces.hpp"
#include "plan/memory_estimate.hpp"

namespace weft::plan {

// For each pipeline rank. At most `estimate_memory(work).peak_bytes`, and for a large model not far below it.
std::vector<int64_t> memory_floors(model::LayerTraces& traces, const Workload& work);

}  // namespace weft::plan
