#include "run/run_setup.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/digest.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "core/hopper_plan.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "model/trace/layer_traces.hpp"
#include "plan/auto_layout.hpp"
#include "run/inputs.hpp"

namespace weft::run {
namespace {

void resume(RunSetup& run, bool speaks) {
  run.changes = accept_changes(run.options, run.state.settings, run.model);
  run.state.progress = read_run_state(*run.model.checkpoint()).progress;
  Progress& progress = run.state.progress;

  const int64_t last_batch = progress.step + progress.batches_skipped;
  const auto is_past = [&](const options::StepRange& range) { return range.first <= last_batch; };
  for (const Change& change : run.changes) {
    if (change.key == "loss_scale.init") progress.scaler = {run.options.loss_scale.init};
    const std::vector<options::StepRange>& skip = run.options.data.skip;
    if (speaks && change.key == "data.skip" && std::any_of(skip.begin(), skip.end(), is_past)) {
      log_line(fmt::format(
          "note: the run is past batch {}, so data.skip can only act on later ones; weft rewind goes back",
          last_batch));
    }
  }
}

// The best loss counts only while its checkpoint is there, and the validation is the same.
void review_best_step(RunSetup& run) {
  Progress& progress = run.state.progress;
  Digest validation;
  if (run.options.checkpoint.keep_best) {
    for (const data::Dataset::Source& source : run.validation_data->sources())
      validation.add(source.sequences.corpus().identity());
    validation.add(std::to_string(run.options.train.eval_windows));
  }
  if (progress.best_step > 0 &&
      (progress.best_by != validation.hex() ||
       !fs::exists(io::CheckpointFolder(run.options.train.out).path_of(progress.best_step))))
    progress.best_step = 0;
  progress.best_by = validation.hex();
}

void note_slower_kernels(const model::DecoderConfig& model, const parallel::ParameterStore& store) {
  if (store.device().model().architecture != hopper::kArchitecture ||
      store.options().compute_type == DType::fp32)
    return;
  std::set<std::string> causes;
  for (const model::BlockSpec& block : model.blocks) {
    const model::AttentionSpec& attention = block.attention;
    const int value_dim = attention.latent ? attention.latent->value_dim : attention.head_dim;
    if (block.delta_net) {
      causes.insert("the delta nets");
    } else if (!hopper::has_attention_for(attention.head_dim) || value_dim != attention.head_dim) {
      causes.insert(fmt::format("attention with heads of {}{}", attention.head_dim,
                                value_dim != attention.head_dim ? fmt::format(" and {}", value_dim) : ""));
    } else if (attention.soft_cap > 0 || attention.dropout > 0) {
      causes.insert(attention.soft_cap > 0 ? "attention with a soft cap" : "attention with dropout");
    }
  }
  if (!causes.empty())
    log_line(
        fmt::format("note: weft has no Hopper kernels for {}, so that part of the model runs on its slower "
                    "ones for Ampere",
                    fmt::join(causes, " or ")));
}

// Collective.
void check_one_processor(const options::Options& options, const engine::Machine& machine) {
  const std::vector<std::string> all = machine.job.all_gather(processor_in(machine.device.description()));
  const auto other = std::ranges::adjacent_find(all, std::not_equal_to());
  if (other == all.end()) return;
  const std::string finding =
      fmt::format("train.exact needs one kind of processor, but rank 0 has {} and rank {} has {}",
                  all.front(), other + 1 - all.begin(), other[1]);
  if (!options.train.allow_changes)
    refuse("{}; use nodes of one kind, or give train.allow_changes=true", finding);
  if (machine.job.leads()) log_line("warning: " + finding);
}

void branch(RunSetup& run, bool speaks) {
  const options::Options& options = run.options;
  const std::string origin = run.model.path().string();
  if (run.model.checkpoint() == nullptr) {
    refuse(
        "model.carry is \"{}\", but {} is a model folder, which has only weights; give a run folder or a "
        "checkpoint as model.from",
        options.model.carry, origin);
  }
  const RunState parent = read_run_state(*run.model.checkpoint());
  for (const auto& [key, before, after] : changed_settings(parent.settings, run.state.settings)) {
    if (shapes_adapter(key))
      refuse(
          "model.carry takes the adapter of {}, whose {} is {}, not {}; keep that, or leave out model.carry",
          origin, key, before, after);
  }
  Progress& progress = run.state.progress;
  progress.updates = parent.progress.updates;  // The moments' bias correction goes on from there.
  if (options.model.carry != "all") return;

  progress = parent.progress;
  progress.owes_validation = false;
  progress.best_step = 0;
  if (parent.precision != options.train.precision) progress.scaler = {options.loss_scale.init};
  if (progress.step >= run.last_step()) {
    refuse(
        "model.carry is \"all\", so the run would go on after step {} of {}, but it ends at step {}; make it "
        "longer, or use model.carry=optimizer to count from 0",
        progress.step, origin, run.last_step());
  }
  for (const Change& change : changed_settings(parent.settings, run.state.settings)) {
    if (speaks && !change.key.starts_with("model."))
      log_line(fmt::format("branch  {} was {} and is now {}", change.key, change.before, change.after));
  }
}

}  // namespace

void check_complete(const options::Options& options) {
  const options::Options::Train& train = options.train;
  if (train.global_batch == 0)
    refuse("train.global_batch is missing; give the sequences in one step, such as 32");
  if (train.steps == 0 && train.epochs == 0 && train.tokens == 0) {
    refuse("the run has no length; give train.steps, train.epochs or train.tokens");
  }
  if (train.epochs > 0 && is_synthetic(options.data.train)) {
    refuse("train.epochs is given, but \"synthetic\" data has no end; give train.steps or train.tokens");
  }
  if (options.model.carry != "weights" && options.model.from.empty())
    refuse("model.carry is \"{}\", but model.from is missing; give the run to branch from",
           options.model.carry);
  for (const auto& [key, is_given] : {std::pair{"train.eval_every", train.eval_every > 0},
                                      {"train.eval_at_start", train.eval_at_start},
                                      {"checkpoint.keep_best", options.checkpoint.keep_best}}) {
    if (is_given && !has_validation(options))
      refuse("{} is given, but data.valid is missing; give it, or data.valid_fraction", key);
  }
  if (options.checkpoint.keep_best && !options.checkpoint.enabled)
    refuse("checkpoint.keep_best is given, but checkpoint.enabled is false; keep one");
  if (options.schedule.decay_steps >= 0 && options.schedule.decay != "wsd") {
    refuse("schedule.decay_steps applies only to schedule.decay = \"wsd\", not to \"{}\"; leave it out",
           options.schedule.decay);
  }
}

RunSetup::RunSetup(const options::Options& given, const engine::Machine& machine,
                   std::optional<io::CheckpointReader> own_checkpoint)
    : resumes(own_checkpoint.has_value()),
      model(open_model(given, std::move(own_checkpoint))),
      options(plan::choose_settings(given, model.config(), machine)),
      layout(options::plan_layout(options, model.config(), machine.job.rank_info().nodes,
                                  machine.device.hints())),
      training_data(open_training_data(options, model)),
      trainer(options::trainer_config(options, layout, options::steps_of_run(options, [&] {
                                        return training_data.sequences_per_epoch();
                                      }))) {
  if (has_validation(options)) validation_data.emplace(open_validation_data(options, model));
  options = options::as_recorded(options, layout, trainer);
  state = {.precision = options.train.precision,
           .total_steps = options.train.steps,
           .settings = result_settings(options, training_data, machine.device.description())};
  if (options.train.exact) check_one_processor(options, machine);
  if (resumes) {
    resume(*this, machine.job.leads());
  } else if (loads_moments()) {
    branch(*this, machine.job.leads());
  }
  review_best_step(*this);
  Progress& progress = state.progress;
  progress.blend = training_data.continue_from(progress.blend, progress.sequences_taken);
  adopt_conversations(options, training_data, model);
  // An id outside the vocabulary usually shows in the very first sequence.
  training_data.sequence(progress.sequences_taken);
  if (validation_data) validation_data->sequence(0);
}

void RunSetup::prepare_reference(Session& session, const std::function<bool()>& halts) const {
  const io::CheckpointReader* saved = keeps_reference() ? model.checkpoint() : nullptr;
  if (session.prepare_reference(training_data, saved, halts) && validation_data)
    session.prepare_reference(*validation_data, saved, halts);
}

void RunSetup::introduce(const parallel::ParameterStore& store) const {
  const int64_t parameters = model::count_parameters(store);
  int64_t trained = 0, packed = 0;
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
    const int64_t size = store.spec(id).rows() * store.spec(id).cols();
    trained += store.spec(id).frozen ? 0 : size;
    packed += store.spec(id).nf4 ? size : 0;
  }
  log_line(fmt::format(
      "model   {}, {} parameters, {}", model.config().family, format_count(parameters),
      model.weights() == nullptr ? "fresh" : (resumes ? "resumed from " : "from ") + model.path().string()));
  if (const std::optional<model::LoraSpec>& lora = model.config().tuning.lora; trained < parameters) {
    log_line(fmt::format(
        "tuning  {} are trained{}{}", format_count(trained),
        lora ? fmt::format(", with LoRA of rank {} on {}", lora->rank, fmt::join(lora->targets, ", ")) : "",
        packed > 0 ? fmt::format("; {} are in NF4", format_count(packed)) : ""));
  }
  if (layout.decoder.takes_pairs && model.config().experts() > 0 && model.config().moe()->has_aux_loss)
    log_line("note: DPO's loss is the whole objective, so the routers' balance loss is only reported");
  for (const std::string& note : model.config_file.architecture.notes) log_line("note: " + note);
  note_slower_kernels(model.config(), store);
  if (const int64_t count = ceil_div(trainer.global_batch, layout.micro_batch);
      layout.store.exact && count % layout.mesh.dp != 0) {
    log_line(fmt::format("note: with train.exact a step is {}, which {} data ranks cannot share evenly",
                         count_of(count, "micro-batch", "micro-batches"), layout.mesh.dp));
  }
  const Progress at_end =
      SkipList(options.data.skip, trainer.global_batch).advanced_to(trainer.steps, state.progress);
  for (const std::string& line : describe_data(training_data, at_end.sequences_taken))
    log_line("data    " + line);
  if (validation_data) {
    for (const std::string& line : describe_data(*validation_data)) log_line("valid   " + line);
  }
  log_line(fmt::format("run     {} of {} x {} tokens, in {}", count_of(trainer.steps, "step"),
                       trainer.global_batch, options.data.seq_len, options.train.out.string()));
  log_line(fmt::format("layout  {}, micro_batch={}, {} on {}", engine::describe(layout), layout.micro_batch,
                       options.train.precision, store.device().description()));
}

}  // namespace weft::run
