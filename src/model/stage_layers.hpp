// How many blocks each pipeline stage gets.
#pragma once

#include <vector>

#include "model/config.hpp"
#include "parallel/schedule.hpp"

namespace weft {

// At least one each. It evens out the ranks' arithmetic, counting the embedding on the first stage and the
// head on the last.
std::vector<int> balance_stages(const DecoderConfig& config, int64_t seq_len, const PipelineShape& shape);

}  // namespace weft
