// weft stop
#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/command.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/run_lock.hpp"
#include "run/state/rewind.hpp"

namespace weft::cli {
namespace {

// A request reaches only the job that runs now, so that it can never stop a later start.
std::string queue_advice(int64_t slurm_job) {
  if (slurm_job == 0) return "";
  return fmt::format(
      "\nSlurm job {0}, or one that follows it, may be waiting to go on with the run. If squeue --me shows "
      "it, cancel it, as in: scancel {0}",
      slurm_job);
}

int run_stop(const Arguments& arguments, Runtime& /*runtime*/) {
  const fs::path folder = arguments.operands[0];
  // A job that is just starting has written nothing but its lock.
  const std::optional<io::RunHolder> holder =
      fs::is_directory(folder) ? io::find_live_holder(folder) : std::nullopt;
  if (!holder || holder->command == "rewind") {
    run::check_run_folder(folder);
    log_line(fmt::format("no job is running in {}, so none was stopped{}", folder.string(),
                         queue_advice(io::last_slurm_job(folder))));
    return 0;
  }
  io::request_stop(*holder);
  log_line(fmt::format("asked {} to save and end after its current step", holder->description));
  if (!arguments.has("wait")) return 0;

  const io::Ending ending = io::wait_for_end(*holder);
  const std::vector<io::SavedStep> saved = io::CheckpointFolder(folder).list();
  const std::string state = saved.empty()
                                ? "the run has no checkpoint"
                                : fmt::format("the newest checkpoint is of step {}", saved.back().step);
  if (ending == io::Ending::died) fail("the job died; {}{}", state, queue_advice(holder->slurm_job));
  log_line(ending == io::Ending::obeyed ? fmt::format("the job has ended; {}", state)
                                        : fmt::format("the job ended before it saw the request; {}{}", state,
                                                      queue_advice(holder->slurm_job)));
  return 0;
}

}  // namespace

Command stop_command() {
  return {.name = "stop",
          .summary = "Make a running job save and end, with no requeue.",
          .examples = {"weft stop runs/run --wait"},
          .operands = {"RUN_DIR"},
          .flags = {{"wait", "", "return only when the job has ended"}},
          .run = run_stop};
}

}  // namespace weft::cli
