#include "tools/eval/evaluation.hpp"

#include "base/log.hpp"
#include "io/tokens/file_watch.hpp"
#include "plan/auto_layout.hpp"
#include "run/inputs.hpp"
#include "run/state/checkpoint_choice.hpp"

namespace weft::tools {

Evaluation evaluate(const options::Options& options, const engine::Machine& machine, EvalWeights weights) {
  job::Job& job = machine.job;
  const hf::ModelSource model =
      run::open_model(options, weights == EvalWeights::model_from
                                   ? std::nullopt
                                   : run::newest_whole_checkpoint(options, job, io::CheckDepth::everything));
  if (model.weights() == nullptr) {
    refuse("there are no weights to score: {} has no checkpoint, and model.from is not given",
           options.train.out.string());
  }
  engine::Layout layout = options::plan_layout(plan::choose_settings(options, model.config(), machine, false),
                                               model.config(), job.rank_info().nodes, machine.device.hints());
  layout.store.trains = false;
  io::TokenFileWatch token_files;
  const data::Dataset data = run::open_validation_data(options, model);
  if (job.leads()) {
    log_line(fmt::format("scoring {}", model.path().string()));
    for (const std::string& line : run::describe_data(data)) log_line("valid   " + line);
  }
  const io::CheckpointReader* checkpoint = model.checkpoint();
  if (layout.decoder.takes_pairs &&
      (checkpoint == nullptr || !checkpoint->documents().contains(run::kReferenceDocument)))
    refuse(
        "{} is no checkpoint of DPO, so it has no reference to be compared with; score the run folder "
        "instead",
        model.path().string());
  engine::TrainerConfig config;
  if (options.dpo.beta > 0) config.dpo_beta = options.dpo.beta;
  run::Session session(machine, layout, model, config);
  if (layout.decoder.takes_pairs) session.prepare_reference(data, checkpoint);
  Evaluation result{*session.validate(data, options.train.eval_windows)};
  if (const std::string change = job.first_message(token_files.find_change()); !change.empty())
    fail("{} while it was scored; run weft eval again", change);
  if (model.checkpoint() != nullptr) result.step = model.checkpoint()->step();
  return result;
}

}  // namespace weft::tools
