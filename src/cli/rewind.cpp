// weft rewind
#include "run/state/rewind.hpp"

#include "base/error.hpp"
#include "cli/command.hpp"

namespace weft::cli {
namespace {

int run_rewind(const Arguments& arguments, Runtime& /*runtime*/) {
  if (!arguments.has("to"))
    refuse("--to is missing; give the step of a checkpoint, which weft inspect lists");
  run::rewind_run(arguments.operands[0], arguments.count("to", 0));
  return 0;
}

}  // namespace

Command rewind_command() {
  return {.name = "rewind",
          .summary = "Go back to a checkpoint, moving later checkpoints and metrics aside.",
          .examples = {"weft rewind runs/run --to 400"},
          .operands = {"RUN_DIR"},
          .flags = {{"to", "STEP", "the step of the checkpoint (required)"}},
          .run = run_rewind};
}

}  // namespace weft::cli
