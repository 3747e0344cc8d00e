// How a launch ends: its outcome, and the words for it.
#pragma once

#include "run/run_setup.hpp"
#include "run/watch/supervisor.hpp"

namespace weft::run {

enum class Outcome : uint8_t {
  ended,       // At its last step, or by `weft stop`.
  interrupted  // By a signal or the time limit. It is saved, and should be started again.
};

struct Ending {
  Outcome outcome = Outcome::ended;
  std::string text;
};

// Both are collective, log what there is to say, and throw if the launch has failed.
void end_without_a_step(const RunSetup& setup, job::HostGroup& job);
// `changed_file` says what was found, if that is why it halted.
Ending end_launch(const RunSetup& setup, job::HostGroup& job, Halt halt, const std::string& changed_file);

}  // namespace weft::run
