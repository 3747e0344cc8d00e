// weft eval
#include <algorithm>
#include <cmath>

#include "cli/command.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "options/resolve_tuning.hpp"
#include "options/run_file.hpp"
#include "tools/eval/evaluation.hpp"

namespace weft::cli {
namespace {

// A run's own settings name the machine and the layout that it trained on, which scoring has no need of.
options::Options for_any_machine(options::Options options) {
  const options::Options fresh;
  options.parallel = fresh.parallel;
  options.train.exact = false;
  if (options.train.device == "cuda") options.train.device = fresh.train.device;
  options.train.threads = fresh.train.threads;
  return options;
}

// A checkpoint has the settings that it was saved with, and becomes model.from.
options::Options settings_in_folder(const fs::path& folder, tools::EvalWeights& weights) {
  if (fs::exists(folder / "run.toml")) {
    options::Options options = options::read_run_file(folder / "run.toml");
    if (!fs::exists(folder / "metrics.jsonl") && !io::resolve_checkpoint(folder))
      refuse("{0} is not a run folder; give the run file, as in {0}/run.toml", folder.string());
    options.train.out = fs::canonical(folder);
    return options;
  }
  const std::optional<fs::path> checkpoint = io::resolve_checkpoint(folder);
  if (!checkpoint) {
    refuse(
        "{0} is neither a run folder nor a checkpoint; to score a model, give a run file and "
        "--model.from={0}",
        folder.string());
  }
  const fs::path run_file = (fs::absolute(*checkpoint) / "../../run.toml").lexically_normal();
  options::Options options =
      options::parse_run_file(io::CheckpointReader(*checkpoint).document("run.toml"), run_file, {});
  options.model.config.clear();
  options.model.from = fs::absolute(*checkpoint);
  weights = tools::EvalWeights::model_from;
  return options;
}

int run_eval(const Arguments& arguments, Runtime& runtime) {
  const fs::path operand = arguments.operands[0];
  tools::EvalWeights weights = tools::EvalWeights::newest_checkpoint;
  options::Options options;
  if (fs::is_directory(operand)) {
    options = for_any_machine(settings_in_folder(operand, weights));
    if (runtime.job().size() > 1 && std::ranges::none_of(arguments.overrides, [](const std::string& setting) {
          return setting.starts_with("parallel.");
        }))
      options.parallel.automatic = true;
    options::apply_overrides(options, arguments.overrides);
  } else {
    options = options::read_run_file(operand, arguments.overrides);
  }
  if (!options.model.from.empty() && std::ranges::any_of(arguments.overrides, [](const std::string& setting) {
        return setting.starts_with("model.from=");
      }))
    weights = tools::EvalWeights::model_from;
  // The model that is named has the run's tuning in it already, or is to be compared with it.
  if (weights == tools::EvalWeights::model_from) {
    options = options::without_tuning(options);
    options.model.carry = "weights";
    options::apply_overrides(options, arguments.overrides);
  }

  const engine::Machine machine = runtime.open_machine(run::machine_request(options.train));
  const tools::Evaluation evaluation = tools::evaluate(options, machine, weights);
  Json result = Json::object().set("step", evaluation.step ? Json(*evaluation.step) : Json());
  run::add_validation_fields(evaluation.validation, result);
  if (evaluation.validation.pairs == 0) result.set("perplexity", std::exp(evaluation.validation.loss));
  if (runtime.job().leads()) fmt::print("{}\n", result.dump());
  return 0;
}

}  // namespace

Command eval_command() {
  return {.name = "eval",
          .summary = "Score data.valid with a run's newest checkpoint, or with --model.from.",
          .examples = {"weft eval runs/run", "weft eval run.toml --model.from=my-model"},
          .operands = {"RUN.toml|RUN_DIR|CHECKPOINT"},
          .takes_overrides = true,
          .collective = true,
          .run = run_eval};
}

}  // namespace weft::cli
