// How many blocks each pipeline stage gets.
#pragma once

#include <vector>

#include "model/trace/layer_traces.hpp"
#include "parallel/pipeline/schedule.hpp"

namespace weft::model {

// At least one each. It evens out the ranks' arithmetic, counting the embedding on the first stage and the
// head on the last.
std::vector<int> balance_stages(LayerTraces& traces, int64_t seq_len, const parallel::PipelineShape& shape);

}  // namespace weft::model
