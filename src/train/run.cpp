#include "train/run.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "core/log.hpp"
#include "core/text.hpp"
#include "train/inputs.hpp"
#include "train/progress_display.hpp"
#include "train/resume.hpp"
#include "train/run_folder.hpp"
#include "train/trace_file.hpp"
#include "train/weights.hpp"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// A sum over the layers can look even while one layer has collapsed, so the worst layer has its own figure.
void add_expert_metrics(const StepResult& result, int64_t experts, Json& row) {
  const std::vector<double>& load = result.expert_load;
  const double total = std::max(1.0, std::reduce(load.begin(), load.end()));
  std::vector<double> shares(experts);
  double imbalance = 1;
  for (auto layer = load.begin(); layer != load.end(); layer += experts) {
    const double mean = std::reduce(layer, layer + experts) / static_cast<double>(experts);
    if (mean > 0) imbalance = std::max(imbalance, *std::max_element(layer, layer + experts) / mean);
    for (int64_t expert = 0; expert < experts; ++expert) shares[expert] += layer[expert];
  }
  for (double& share : shares) share /= total;
  row.set("aux_loss", result.aux_loss)
      .set("expert_load", Json::array_of(shares))
      .set("expert_imbalance", imbalance);
}

class Run {
 public:
  // Reads and checks all input, and writes nothing.
  Run(Options options, const Machine& machine)
      : machine_(machine),
        options_(std::move(options)),
        resumed_step_(newest_checkpoint(options_, machine.job)),
        model_(open_model(options_, resumed_step_)),
        layout_(plan_layout(options_, model_.config(), machine.job.seat().nodes, machine.device.hints())),
        training_data_(open_training_data(options_, model_)) {
    if (!options_.data.valid.empty()) validation_data_.emplace(open_validation_data(options_, model_));
    resolve_length(options_, training_data_);
    options_.train.micro_batch = layout_.micro_batch;
    options_.parallel.dp = layout_.mesh.dp;
    options_.parallel.zero_size = layout_.mesh.zero_size;
    options_.parallel.inner_ring = layout_.mesh.inner_ring;
    options_.parallel.chunks = layout_.decoder.pipeline.chunks;
    state_ = {.precision = options_.train.precision,
              .total_steps = options_.train.steps,
              .settings = result_settings(options_, training_data_)};
    if (!resumed_step_) return;
    changes_ = accept_changes(options_, state_.settings, model_);
    state_.progress = read_run_state(*model_.checkpoint()).progress;
    const auto restarts_scale = [](const Change& change) { return change.key == "loss_scale.init"; };
    if (std::any_of(changes_.begin(), changes_.end(), restarts_scale))
      state_.progress.scaler = {options_.loss_scale.init};
  }

  void execute() {
    const int64_t done = state_.progress.step;
    if (done >= last_step()) {
      return say(
          done >= options_.train.steps
              ? fmt::format("{} has already finished, at step {}", options_.train.out.string(), done)
              : fmt::format("{} is already at step {}; raise train.stop_after or leave it out to go on",
                            options_.train.out.string(), done));
    }
    Session session(machine_, layout_, model_, options_.train.seed);
    if (resumed_step_) load_moments(session.decoder(), *model_.checkpoint());
    // An id outside the vocabulary usually shows in the very first window.
    training_data_.window(state_.progress.windows_taken);
    if (validation_data_) validation_data_->window(0);
    machine_.job.barrier();

    introduce(session.decoder().store());
    RunFolder folder(machine_.job, options_, done, changes_);
    ProgressDisplay display(done, last_step(), options_.train.steps, machine_.job.seat().on_terminal);
    saved_at_ = Clock::now();
    std::optional<TraceFile> trace;
    if (layout_.traces)
      trace.emplace(machine_.job, session.timeline(), layout_.mesh, options_.train.out / "trace.json");
    while (state_.progress.step < last_step()) {
      advance(session, folder, display);
      if (trace) trace->add_step(state_.progress.step == last_step());
    }
    if (last_step() < options_.train.steps) {
      say(fmt::format("stopped after step {}{}", last_step(),
                      options_.checkpoint.enabled ? "" : ", unsaved because checkpoint.enabled is false"));
    }
  }

 private:
  int64_t last_step() const {
    const Options::Train& train = options_.train;
    return train.stop_after > 0 ? std::min(train.stop_after, train.steps) : train.steps;
  }

  void say(const std::string& line) const {
    if (machine_.job.leads()) log_line(line);
  }

  void introduce(const ParameterStore& store) const {
    int64_t parameters = 0;
    for (const TensorInfo& tensor : tensor_list(store)) parameters += tensor.size();
    const Options::Train& train = options_.train;
    say(fmt::format("model   {}, {} parameters, {}", model_.config().family, format_count(parameters),
                    model_.weights() == nullptr
                        ? "fresh"
                        : (resumed_step_ ? "resumed from " : "from ") + model_.path().string()));
    say(fmt::format("data    {}", training_data_.corpus().description()));
    say(fmt::format("run     {} steps of {} x {} tokens, in {}", format_count(train.steps),
                    train.global_batch, options_.data.seq_len, train.out.string()));
    say(fmt::format("layout  {}, micro_batch={}, {} on {}", describe(layout_), layout_.micro_batch,
                    train.precision, machine_.device.description()));
  }

  void advance(Session& session, RunFolder& folder, ProgressDisplay& display) {
    const Clock::time_point started = Clock::now();
    const StepResult result = session.step(options_, training_data_, state_.progress);
    const int64_t step = state_.progress.step;
    // The ranks' clocks differ, so they decide together when a save is due.
    const std::vector<double> largest = machine_.job.maximum(
        {static_cast<double>(machine_.device.allocator().held_bytes()), seconds_since(saved_at_)});
    const double tokens_per_second =
        static_cast<double>(options_.train.global_batch * options_.data.seq_len) / seconds_since(started);

    Json row = Json::object();
    row.set("step", step).set("loss", result.loss).set("grad_norm", result.grad_norm).set("lr", result.lr);
    row.set("scored_tokens", result.scored_tokens).set("tokens_per_s", tokens_per_second);
    row.set("peak_memory_mib", largest[0] / (1 << 20));
    if (model_.config().experts.count > 0) add_expert_metrics(result, model_.config().experts.count, row);
    if (scales_loss(options_)) row.set("loss_scale", result.loss_scale);
    if (result.skipped) row.set("skipped", true);
    folder.add_metrics(row);
    if (machine_.job.leads()) display.show(step, result.loss, tokens_per_second);
    if (result.skipped) handle_bad_step();

    const auto multiple_of = [&](int64_t every) { return every > 0 && step % every == 0; };
    if (validation_data_ && (step == options_.train.steps || multiple_of(options_.train.eval_every))) {
      const Validation validation = session.validate(*validation_data_, options_.train.eval_windows);
      folder.add_metrics(Json::object()
                             .set("step", step)
                             .set("valid_loss", validation.loss)
                             .set("valid_tokens", validation.tokens));
      say(fmt::format("step {}  validation loss {:.4f} on {} tokens", step, validation.loss,
                      format_count(validation.tokens)));
    }
    const Options::Checkpoint& rules = options_.checkpoint;
    const bool due = rules.every > 0 ? multiple_of(rules.every) : largest[1] >= 60 * rules.every_minutes;
    if (rules.enabled && (due || step == last_step())) {
      folder.save(session.decoder(), model_documents(model_), state_, step == options_.train.stop_after);
      saved_at_ = Clock::now();
    }
  }

  void handle_bad_step() const {
    const Progress& progress = state_.progress;
    say(fmt::format("step {} was skipped: its loss or gradient is not finite", progress.step));
    if (progress.bad_steps_in_a_row <= options_.train.max_bad_steps) return;
    machine_.job.barrier();  // Rank 0 has written the step's row.
    fail(
        "{} steps in a row had a loss or gradient that is not finite, and train.max_bad_steps is {}; "
        "try a lower optimizer.lr or a longer schedule.warmup_steps",
        progress.bad_steps_in_a_row, options_.train.max_bad_steps);
  }

  const Machine& machine_;
  Options options_;
  std::optional<int64_t> resumed_step_;
  ModelSource model_;
  Layout layout_;
  Dataset training_data_;
  std::optional<Dataset> validation_data_;
  RunState state_;
  std::vector<Change> changes_;
  Clock::time_point saved_at_;
};

}  // namespace

void check_complete(const Options& options) {
  const Options::Train& train = options.train;
  if (train.global_batch == 0)
    refuse("train.global_batch is missing; give the windows in one step, such as 32");
  if (train.steps == 0 && train.epochs == 0 && train.tokens == 0) {
    refuse("the run has no length; give train.steps, train.epochs or train.tokens");
  }
  if (train.epochs > 0 && options.data.train == "synthetic") {
    refuse("train.epochs is given, but \"synthetic\" data has no end; give train.steps or train.tokens");
  }
  if (train.eval_every > 0 && options.data.valid.empty())
    refuse("train.eval_every is given, but data.valid is missing");
  if (options.schedule.decay_steps >= 0 && options.schedule.decay != "wsd") {
    refuse("schedule.decay_steps applies only to schedule.decay = \"wsd\", not to \"{}\"; leave it out",
           options.schedule.decay);
  }
}

void resolve_length(Options& options, const Dataset& data) {
  Options::Train& train = options.train;
  if (train.tokens > 0) train.steps = ceil_div(train.tokens, train.global_batch * options.data.seq_len);
  if (train.epochs > 0) {
    const double steps = train.epochs * static_cast<double>(data.windows_per_epoch()) /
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

void train(Options options, const Machine& machine) {
  check_complete(options);
  resolve_loss_scale(options);
  RunFolder::check(options);
  Run(std::move(options), machine).execute();
}

Validation evaluate(const Options& options, const Machine& machine) {
  const ModelSource model = open_model(options, newest_checkpoint(options, machine.job));
  if (model.weights() == nullptr) {
    refuse("there are no weights to score: {} has no checkpoint, and model.from is not given",
           options.train.out.string());
  }
  Layout layout = plan_layout(options, model.config(), machine.job.seat().nodes, machine.device.hints());
  layout.store.trains = false;
  const Dataset data = open_validation_data(options, model);
  if (machine.job.leads()) log_line(fmt::format("scoring {}", model.path().string()));
  return Session(machine, layout, model, options.train.seed).validate(data, options.train.eval_windows);
}

}  // namespace weft
