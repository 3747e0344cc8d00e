// A whole run, from its settings to its last checkpoint.
#pragma once

#include "options/options.hpp"
#include "run/session.hpp"

namespace weft::run {

enum class Outcome : uint8_t {
  ended,       // At its last step, or by `weft stop`.
  interrupted  // By a signal or the time limit. It is saved, and should be started again.
};

// train.device, train.precision and train.threads must be resolved. Resumes if train.out holds a checkpoint.
Outcome train(options::Options options, const engine::Machine& machine);

}  // namespace weft::run
