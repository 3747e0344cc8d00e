// weft train
#include "cli/command.hpp"
#include "train/run.hpp"
#include "train/run_file.hpp"

namespace weft {
namespace {

int run(const Arguments& arguments, Runtime& runtime) {
  Options options = read_run_file(arguments.operands[0], arguments.overrides);
  const Machine machine = runtime.open_machine(options.train);
  train(options, machine);
  return 0;
}

}  // namespace

Command train_command() {
  return {.name = "train",
          .summary = "Train a model, or go on from the checkpoint in train.out.",
          .operands = {"RUN.toml"},
          .takes_overrides = true,
          .collective = true,
          .run = run};
}

}  // namespace weft
