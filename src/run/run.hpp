// A whole run, from its settings to its last checkpoint.
#pragma once

#include "run/ending.hpp"

namespace weft::run {

// Resumes if train.out holds a checkpoint.
Outcome train(const options::Options& options, const engine::Machine& machine);

}  // namespace weft::run
