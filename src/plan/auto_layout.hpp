// parallel.auto: the planner's best layout for the ranks at hand.
#pragma once

#include "engine/machine.hpp"
#include "options/resolve_layout.hpp"

namespace weft::plan {

// Collective. With parallel.auto, it writes the planner's choices into `options`, the same on every rank.
// They depend on the run, the ranks and their kind, cores and memory, and never on a timing or an earlier
// launch. Then, and otherwise, it is `plan_layout`.
engine::Layout choose_layout(options::Options& options, const model::DecoderConfig& model,
                             const engine::Machine& machine, bool trains = true);

}  // namespace weft::plan
