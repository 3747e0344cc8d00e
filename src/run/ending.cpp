#include "run/ending.hpp"

#include "base/log.hpp"
#include "run/state/launches.hpp"

namespace weft::run {
namespace {

std::string_view cause_of(Halt halt) {
  if (halt == Halt::request) return "as weft stop asked";
  return halt == Halt::signal ? "by a signal" : "before the time limit";
}

// Collective. A short run can end before train.max_bad_steps is reached.
void fail_if_all_skipped(const RunSetup& setup, job::HostGroup& job) {
  const Progress& progress = setup.state.progress;
  if (progress.bad_steps_in_a_row == 0) return;
  // A branch does not start at step 0.
  const std::vector<Launch> launches = job.leads() && setup.options.model.carry == "all"
                                           ? read_launches(setup.options.train.out)
                                           : std::vector<Launch>();
  if (progress.bad_steps_in_a_row <
      progress.step - job.sum(launches.empty() ? 0 : launches.front().from.step))
    return;
  fail(
      "every step of {} was skipped, since its loss or gradient was not finite, so the weights are as they "
      "began; see whether the model overflows in train.precision = \"{}\"",
      setup.options.train.out.string(), setup.options.train.precision);
}

}  // namespace

void end_without_a_step(const RunSetup& setup, job::HostGroup& job) {
  fail_if_all_skipped(setup, job);
  if (!job.leads()) return;
  const std::string out = setup.options.train.out;
  const int64_t step = setup.state.progress.step;
  log_line(step >= setup.trainer.steps
               ? fmt::format("{} has already finished, at step {}", out, step)
               : fmt::format("{} is already at step {}; raise train.stop_after or leave it out to go on", out,
                             step));
}

Ending end_launch(const RunSetup& setup, job::HostGroup& job, Halt halt, const std::string& changed_file) {
  const int64_t step = setup.state.progress.step;
  const bool complete = step == setup.last_step() && !setup.state.progress.owes_validation;
  const std::string unsaved =
      setup.options.checkpoint.enabled ? "" : ", unsaved because checkpoint.enabled is false";
  if (complete) fail_if_all_skipped(setup, job);
  if (halt == Halt::changed_data) {
    const std::string change = job.first_message(changed_file);
    if (!complete) {
      fail(
          "{} during the run, which stopped after step {} without training on the new bytes{}. Put the file "
          "back and start it again, or give train.allow_changes=true to go on with other data",
          change, step, unsaved);
    }
    if (job.leads())
      log_line(fmt::format("warning: {}, but only after the run had read all it needed", change));
  }
  if (complete && step == setup.trainer.steps) return {.text = fmt::format("finished after step {}", step)};

  const std::string line = fmt::format("stopped after step {}{}{}{}", step, complete ? "" : " ",
                                       complete ? "" : cause_of(halt), unsaved);
  const bool interrupted = !complete && halt != Halt::request;
  if (interrupted && !unsaved.empty()) fail("{}", line);
  if (job.leads()) log_line(interrupted ? line + "; start it again to go on" : line);
  return {interrupted ? Outcome::interrupted : Outcome::ended, line};
}

}  // namespace weft::run
