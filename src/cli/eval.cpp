// weft eval
#include <algorithm>
#include <cmath>

#include "cli/command.hpp"
#include "io/weights/checkpoint_folder.hpp"
#include "train/evaluation.hpp"
#include "train/settings/run_file.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

// A run's own settings name the machine and the layout that it trained on, which scoring has no need of.
Options for_any_machine(Options options) {
  const Options fresh;
  options.parallel = fresh.parallel;
  if (options.train.device == "cuda") options.train.device = fresh.train.device;
  options.train.threads = fresh.train.threads;
  return options;
}

// A checkpoint has the settings that it was saved with, and becomes model.from.
Options settings_in_folder(const fs::path& folder, Scored& scored) {
  if (fs::exists(folder / "run.toml")) {
    Options options = read_run_file(folder / "run.toml");
    if (!fs::exists(folder / "metrics.jsonl") && !resolve_checkpoint(folder))
      refuse("{0} is not a run folder; give the run file, as in {0}/run.toml", folder.string());
    options.train.out = fs::canonical(folder);
    return options;
  }
  const std::optional<fs::path> checkpoint = resolve_checkpoint(folder);
  if (!checkpoint) {
    refuse(
        "{0} is neither a run folder nor a checkpoint; to score a model, give a run file and "
        "--model.from={0}",
        folder.string());
  }
  const fs::path run_file = (fs::absolute(*checkpoint) / "../../run.toml").lexically_normal();
  Options options = parse_run_file(CheckpointReader(*checkpoint).document("run.toml"), run_file, {});
  options.model.config.clear();
  options.model.from = fs::absolute(*checkpoint);
  scored = Scored::model_from;
  return options;
}

int run_eval(const Arguments& arguments, Runtime& runtime) {
  const fs::path operand = arguments.operands[0];
  Scored scored = Scored::newest_checkpoint;
  Options options;
  if (fs::is_directory(operand)) {
    options = for_any_machine(settings_in_folder(operand, scored));
    if (runtime.job().size() > 1 && std::ranges::none_of(arguments.overrides, [](const std::string& setting) {
          return setting.starts_with("parallel.");
        }))
      options.parallel.automatic = true;
    apply_overrides(options, arguments.overrides);
  } else {
    options = read_run_file(operand, arguments.overrides);
  }
  if (!options.model.from.empty() && std::ranges::any_of(arguments.overrides, [](const std::string& setting) {
        return setting.starts_with("model.from=");
      }))
    scored = Scored::model_from;

  const Machine machine = runtime.open_machine(options.train);
  const Evaluation evaluation = evaluate(options, machine, scored);
  Json result = Json::object().set("step", evaluation.step ? Json(*evaluation.step) : Json());
  add_validation_fields(evaluation.validation, result);
  result.set("perplexity", std::exp(evaluation.validation.loss));
  if (runtime.job().leads()) fmt::print("{}\n", result.dump());
  return 0;
}

}  // namespace

Command eval_command() {
  return {.name = "eval",
          .summary = "Score data.valid with a run's newest checkpoint, or with --model.from.",
          .operands = {"RUN.toml|RUN_DIR|CHECKPOINT"},
          .takes_overrides = true,
          .collective = true,
          .run = run_eval};
}

}  // namespace weft
