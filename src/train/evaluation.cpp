#include "train/evaluation.hpp"

#include "core/log.hpp"
#include "io/corpus/file_watch.hpp"
#include "train/inputs.hpp"
#include "train/plan/auto_layout.hpp"
#include "train/state/checkpoint_choice.hpp"

namespace weft {

Evaluation evaluate(const Options& options, const Machine& machine, Scored scored) {
  Job& job = machine.job;
  const ModelSource model = open_model(
      options, scored == Scored::model_from ? std::nullopt
                                            : newest_whole_checkpoint(options, job, CheckDepth::everything));
  if (model.weights() == nullptr) {
    refuse("there are no weights to score: {} has no checkpoint, and model.from is not given",
           options.train.out.string());
  }
  Options chosen = options;
  const Layout layout = choose_layout(chosen, model.config(), machine, false);
  TokenFileWatch token_files;
  const Dataset data = open_validation_data(options, model);
  if (job.leads()) {
    log_line(fmt::format("scoring {}", model.path().string()));
    for (const std::string& line : describe_data(data)) log_line("valid   " + line);
  }
  Evaluation result{
      *Session(machine, layout, model, options.train.seed).validate(data, options.train.eval_windows)};
  if (const std::string change = job.first_message(token_files.find_change()); !change.empty())
    fail("{} while it was scored; run weft eval again", change);
  if (model.checkpoint() != nullptr) result.step = model.checkpoint()->step();
  return result;
}

}  // namespace weft
