// A whole run, from its settings to its last checkpoint.
#pragma once

#include "train/session.hpp"
#include "train/settings/options.hpp"

namespace weft {

enum class Outcome : uint8_t {
  ended,       // At its last step, or by `weft stop`.
  interrupted  // By a signal or the time limit. It is saved, and should be started again.
};

// train.device, train.precision and train.threads must be resolved. Resumes if train.out holds a checkpoint.
Outcome train(Options options, const Machine& machine);

}  // namespace weft
