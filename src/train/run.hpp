// A whole run, from its settings to its last checkpoint.
#pragma once

#include "train/options.hpp"
#include "train/session.hpp"

namespace weft {

// Refuses settings that are missing, or that contradict each other.
void check_complete(const Options& options);
// Fills in the length in steps, and the defaults that follow from it.
void resolve_length(Options& options, const Dataset& data);

// train.device, train.precision and train.threads must be resolved. Resumes if train.out holds a checkpoint.
void train(Options options, const Machine& machine);

// Scores data.valid with the run's newest checkpoint, or with model.from if there is none.
Validation evaluate(const Options& options, const Machine& machine);

}  // namespace weft
