// weft train
#include "cli/command.hpp"
#include "options/run_file.hpp"
#include "run/run.hpp"

namespace weft::cli {
namespace {

constexpr int kStartAgain = 75;  // EX_TEMPFAIL

int run_train(const Arguments& arguments, Runtime& runtime) {
  options::Options options = options::read_run_file(arguments.operands[0], arguments.overrides);
  if (arguments.has("print-settings")) {
    if (runtime.job().leads()) fmt::print("{}", options::format_run_file(options));
    return 0;
  }
  const engine::Machine machine = runtime.open_machine(run::machine_request(options.train));
  return run::train(options, machine) == run::Outcome::interrupted ? kStartAgain : 0;
}

}  // namespace

Command train_command() {
  return {.name = "train",
          .summary = "Train a model, or go on from the checkpoint in train.out.",
          .examples = {"weft train run.toml",
                       "mpiexec -n 8 weft train run.toml --parallel.tp=2 --optimizer.lr=1e-4"},
          .operands = {"RUN.toml"},
          .flags = {{"print-settings", "",
                     "print the settings, with the overrides applied, and do nothing else"}},
          .takes_overrides = true,
          .collective = true,
          .run = run_train};
}

}  // namespace weft::cli
