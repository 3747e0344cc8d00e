// Shrinking a run until one rank can repeat it beside its own part of the layout.
#pragma once

#include <string>
#include <vector>

#include "run/session.hpp"

namespace weft::tools {

// The run that is compared with. It takes one sequence at a time, which needs the least memory.
options::Options on_one_rank(options::Options options);

// Collective. Checks the layout of the run as given, then caps the batch, and cuts layers and data.seq_len to
// fit rank 0's `memory_bytes`. Returns a sentence for each change, and refuses if no cut is enough.
std::vector<std::string> fit_to_one_rank(options::Options& options, hf::ModelSource& model,
                                         const engine::Machine& machine, int64_t memory_bytes);

}  // namespace weft::tools
