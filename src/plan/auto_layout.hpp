// parallel.auto: the planner's best layout for the ranks at hand.
#pragma once

#include "engine/machine.hpp"
#include "options/resolve_layout.hpp"

namespace weft::plan {

// Collective. The settings, with what they leave to the machine (device, precision and threads) and, under
// parallel.auto, to the planner. Its choices are the same on every rank. They depend on the run, the ranks
// and their kind, cores and memory, and never on a timing or an earlier launch.
options::Options choose_settings(options::Options options, const model::DecoderConfig& model,
                                 const engine::Machine& machine, bool trains = true);

}  // namespace weft::plan
