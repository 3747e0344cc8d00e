#include "run/run_setup.hpp"

#include <algorithm>
#include <cmath>

#include "base/log.hpp"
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
  Progress& progress = run.state.progress;
  progress.updates = parent.progress.updates;  // The moments' bias correction goes on from there.
  if (options.model.carry != "all") return;

  progress = parent.progress;
  progress.owes_validation = false;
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
  if (train.eval_every > 0 && !has_validation(options))
    refuse("train.eval_every is given, but data.valid is missing; give it, or data.valid_fraction");
  if (options.schedule.decay_steps >= 0 && options.schedule.decay != "wsd") {
    refuse("schedule.decay_steps applies only to schedule.decay = \"wsd\", not to \"{}\"; leave it out",
           options.schedule.decay);
  }
}

void resolve_length(options::Options& options, const data::Dataset& data) {
  options::Options::Train& train = options.train;
  if (train.tokens > 0) train.steps = ceil_div(train.tokens, train.global_batch * options.data.seq_len);
  if (train.epochs > 0) {
    const double steps = train.epochs * static_cast<double>(data.sequences_per_epoch()) /
                         static_cast<double>(train.global_batch);
    // 0.1 epochs of 30 steps are 3 steps, although the product of those doubles is just above 3.
    train.steps = static_cast<int64_t>(std::min(1e15, std::ceil(steps * (1 - 1e-14))));
  }
  train.tokens = 0;
  train.epochs = 0;
  if (options.schedule.decay == "wsd" && options.schedule.decay_steps < 0)
    options.schedule.decay_steps = train.steps / 10;
  if (options.checkpoint.keep_every < 0) options.checkpoint.keep_every = train.steps / 10;
}

RunSetup::RunSetup(options::Options given, const engine::Machine& machine,
                   std::optional<io::CheckpointReader> own_checkpoint)
    : options(std::move(given)),
      resumes(own_checkpoint.has_value()),
      model(open_model(options, std::move(own_checkpoint))),
      layout(plan::choose_layout(options, model.config(), machine)),
      training_data(open_training_data(options, model)) {
  if (has_validation(options)) validation_data.emplace(open_validation_data(options, model));
  resolve_length(options, training_data);
  options.train.micro_batch = layout.micro_batch;
  options.parallel.dp = layout.mesh.dp;
  options.parallel.zero_size = layout.mesh.zero_size;
  if (options.parallel.bucket_mb == 0)
    options.parallel.bucket_mb =
        static_cast<double>(layout.store.bucket_bytes_for(layout.mesh.zero_size) >> 20);
  options.parallel.inner_ring = layout.mesh.inner_ring;
  options.parallel.chunks = layout.decoder.pipeline.chunks;
  state = {.precision = options.train.precision,
           .total_steps = options.train.steps,
           .settings = result_settings(options, training_data)};
  if (resumes) {
    resume(*this, machine.job.leads());
  } else if (loads_moments()) {
    branch(*this, machine.job.leads());
  }
  Progress& progress = state.progress;
  progress.blend = training_data.continue_from(progress.blend, progress.sequences_taken);
  adopt_conversations(options, training_data, model);
  // An id outside the vocabulary usually shows in the very first sequence.
  training_data.sequence(progress.sequences_taken);
  if (validation_data) validation_data->sequence(0);
}

int64_t RunSetup::last_step() const {
  const options::Options::Train& train = options.train;
  return train.stop_after > 0 ? std::min(train.stop_after, train.steps) : train.steps;
}

}  // namespace weft::run
