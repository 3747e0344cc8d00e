#include "run/run.hpp"

#include <chrono>
#include <cmath>

#include "base/log.hpp"
#include "base/strings.hpp"
#include "engine/state_transfer.hpp"
#include "io/run_lock.hpp"
#include "io/tokens/file_watch.hpp"
#include "model/trace/layer_traces.hpp"
#include "run/inputs.hpp"
#include "run/memory_check.hpp"
#include "run/run_setup.hpp"
#include "run/state/checkpoint_choice.hpp"
#include "run/state/folder_checks.hpp"
#include "run/state/launches.hpp"
#include "run/state/run_folder.hpp"
#include "run/watch/monitor.hpp"
#include "run/watch/progress_display.hpp"
#include "run/watch/step_metrics.hpp"
#include "run/watch/supervisor.hpp"
#include "run/watch/trace_file.hpp"

namespace weft::run {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Whether the checkpoint was saved in haste, before its step's validation, and no launch has made up for
// that.
bool lacks_validation(const RunSetup& setup, job::Job& job) {
  const Progress& progress = setup.state.progress;
  if (!progress.owes_validation || !setup.validation_data) return false;
  int64_t rows = 0;
  if (job.leads()) {
    io::for_each_metrics_row(setup.options.train.out / "metrics.jsonl", [&](const Json& row) {
      if (row.get_int("step") == progress.step && row.has("valid_tokens")) ++rows;
    });
  }
  return job.sum(rows) == 0;
}

bool has_nothing_to_do(const RunSetup& setup) {
  const Progress& progress = setup.state.progress;
  return progress.step > setup.last_step() ||
         (progress.step == setup.last_step() && !progress.owes_validation);
}

// The steps of one launch, with their metrics, validations and saves.
class Run {
 public:
  Run(RunSetup& setup, const engine::Machine& machine, Supervisor& supervisor, Monitor& monitor,
      io::TokenFileWatch& token_files, const SessionStart& start)
      : machine_(machine),
        setup_(setup),
        options_(setup.options),
        progress_(setup.state.progress),
        supervisor_(supervisor),
        monitor_(monitor),
        token_files_(token_files),
        session_(machine, setup.layout, setup.model, setup.trainer, start) {}

  bool found_damage() const { return session_.damaged(); }

  // `checkpoints` are those that the folder held before the setup looked at it.
  void open_folder(const std::vector<io::SavedStep>& checkpoints) {
    // Before the folder changes, since it may refuse.
    if (is_dpo() && setup_.keeps_reference()) prepare_reference();
    folder_.emplace(machine_.job, options_, checkpoints);
    if (!machine_.job.leads()) return;
    setup_.introduce(session_.decoder().store());
    folder_->begin(progress_.step, setup_.changes);
    record_launch(options_, progress_, engine::describe(setup_.layout), machine_.device.description());
    monitor_.start(options_, progress_.step);
  }

  Outcome execute() {
    const int64_t last_step = setup_.last_step();
    if (const io::TensorSource* weights = session_.starting_weights())
      folder_->keep_frozen(session_.decoder().store(), *weights, setup_.model, setup_.resumes);
    if (is_dpo() && !setup_.keeps_reference()) prepare_reference();
    peak_tokens_per_second_ = peak_tokens_per_second();
    ProgressDisplay display(progress_.step, last_step, options_.train.steps,
                            machine_.job.rank_info().on_terminal, peak_tokens_per_second_);
    std::optional<TraceFile> trace;
    if (setup_.layout.traces)
      trace.emplace(machine_.job, session_.trainer().timeline(), setup_.layout.mesh,
                    options_.train.out / "trace.json");
    saved_at_ = Clock::now();
    if (progress_.step < last_step) session_.read_first_batch(setup_.training_data, progress_);
    if (options_.train.eval_at_start && !setup_.resumes) progress_.owes_validation = true;
    if (halt_ == Halt::none && !halts() && progress_.owes_validation) validate();
    while (halt_ == Halt::none && progress_.step < last_step) {
      advance(display);
      if (trace) trace->add_step(progress_.step == last_step || halt_ != Halt::none);
    }
    folder_->finish();
    const Ending ending = end_launch(setup_, machine_.job, halt_,
                                     halt_ == Halt::changed_data ? token_files_.find_change() : "");
    if (machine_.job.leads()) monitor_.alert(ending.text);
    return ending.outcome;
  }

 private:
  void say(const std::string& line) const {
    if (machine_.job.leads()) log_line(line);
  }

  bool is_dpo() const { return setup_.layout.decoder.takes_pairs; }
  void prepare_reference() {
    setup_.prepare_reference(session_, [&] { return halts(); });
  }

  double peak_tokens_per_second() const {
    constexpr double kUnit = 1e6;  // Keeps the sum over many ranks within 64 bits.
    const auto units = static_cast<double>(machine_.job.sum(std::llround(machine_.peak_flops / kUnit)));
    return units * kUnit /
           model::LayerTraces(setup_.model.config()).flops_per_token(options_.data.seq_len).total();
  }

  // The next step's sequences have been read by now, so no step is taken on bytes that have changed.
  RankState agree() {
    constexpr size_t kIdleFilesToCheck = 16;
    Halt seen = folder_->stop_requested() ? Halt::request : Halt::none;
    if (!token_files_.find_change(machine_.job.leads() ? kIdleFilesToCheck : 0).empty())
      seen = Halt::changed_data;
    const Agreement agreed = supervisor_.agree(
        seen, folder_->last_save_seconds(),
        {machine_.device.allocator().held_bytes(), seconds_since(saved_at_), folder_->is_busy()});
    halt_ = agreed.halt;
    return agreed.largest;
  }

  bool halts() {
    folder_->poll(agree().is_saving);
    return halt_ != Halt::none;
  }

  bool is_multiple_of(int64_t every) const { return every > 0 && progress_.step % every == 0; }

  void record(const Json& row) {
    folder_->add_metrics(row);
    if (machine_.job.leads()) monitor_.record(row);
  }

  void advance(ProgressDisplay& display) {
    const Clock::time_point started = Clock::now();
    const engine::StepResult result = session_.step(setup_.training_data, progress_);
    const int64_t step = progress_.step;
    supervisor_.note_step(seconds_since(started));
    const RankState largest = agree();  // First, since it fails if another job has taken over the folder.
    progress_.tokens_seen += result.tokens;
    const double tokens_per_second =
        static_cast<double>(is_dpo() ? result.tokens : options_.train.global_batch * options_.data.seq_len) /
        seconds_since(started);
    Json row = step_metrics(session_.trainer(), step, result, tokens_per_second, largest.held_bytes);
    row.set("tokens", progress_.tokens_seen);
    if (!is_synthetic(options_.data.train))
      row.set("epoch", static_cast<double>(progress_.sequences_taken) /
                           static_cast<double>(setup_.training_data.sequences_per_epoch()));
    row.set("time",
            std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count());
    if (peak_tokens_per_second_ > 0) row.set("mfu", tokens_per_second / peak_tokens_per_second_);
    if (is_multiple_of(options_.monitor.detail_every))
      add_layer_norms(machine_.job, session_.decoder(), result.loss_scale, row);
    record(row);
    if (machine_.job.leads()) display.show(step, result.loss, tokens_per_second);
    if (result.skipped) handle_bad_step();
    folder_->prepare(session_.trainer().trained_state(), step, largest.seconds_since_save);
    folder_->poll(largest.is_saving);

    progress_.owes_validation =
        setup_.validation_data && (step == options_.train.steps || is_multiple_of(options_.train.eval_every));
    if (halt_ == Halt::none && progress_.owes_validation) validate();

    const bool last = halt_ != Halt::none || step == setup_.last_step();
    if (progress_.best_step != step && !folder_->save_is_due(step, largest.seconds_since_save, last)) return;
    io::Documents documents = hf::model_documents(setup_.model);
    if (is_dpo() && machine_.job.leads())
      documents[kReferenceDocument] = session_.trainer().reference().bytes();
    folder_->save(session_.trainer().trained_state(), std::move(documents), setup_.state,
                  step == options_.train.stop_after, last);
    saved_at_ = Clock::now();
  }

  // A validation can outlast the grace period after a signal, so it gives way, and the next launch repeats
  // it.
  void validate() {
    const std::optional<Validation> validation =
        session_.validate(*setup_.validation_data, options_.train.eval_windows, [&] { return halts(); });
    if (!validation || (halts() && halt_ == Halt::changed_data)) return;
    progress_.owes_validation = false;
    Json row = Json::object().set("step", progress_.step);
    add_validation_fields(*validation, row);
    record(row);
    // The weights at which this run began are in none of its checkpoints.
    const bool is_best = options_.checkpoint.keep_best && (setup_.resumes || progress_.step > first_step_) &&
                         std::isfinite(validation->loss) &&
                         (progress_.best_step == 0 || validation->loss < progress_.best_loss);
    if (is_best)
      std::tie(progress_.best_step, progress_.best_loss) = std::pair{progress_.step, validation->loss};
    say(fmt::format("step {}  validation loss {:.4f} on {}{}", progress_.step, validation->loss,
                    is_dpo() ? fmt::format("{}, accuracy {:.3f}", count_of(validation->pairs, "pair"),
                                           validation->reward_accuracy)
                             : count_of(validation->tokens, "token"),
                    is_best ? ", the best so far" : ""));
    for (const auto& [name, score] : validation->sources)
      say(fmt::format("  {}: {:.4f} on {}", name, score.loss, count_of(score.tokens, "token")));
  }

  void handle_bad_step() {
    say(fmt::format("step {} was skipped: its loss or gradient is not finite", progress_.step));
    if (progress_.bad_steps_in_a_row <= options_.train.max_bad_steps) return;
    folder_->finish();
    machine_.job.barrier();  // Rank 0 has written the step's row.
    fail(
        "{} in a row had a loss or gradient that is not finite, and train.max_bad_steps is {}; "
        "try a lower optimizer.lr or a longer schedule.warmup_steps",
        count_of(progress_.bad_steps_in_a_row, "step"), options_.train.max_bad_steps);
  }

  const engine::Machine& machine_;
  RunSetup& setup_;
  const options::Options& options_;
  Progress& progress_;
  Supervisor& supervisor_;
  Monitor& monitor_;
  io::TokenFileWatch& token_files_;
  Session session_;
  std::optional<RunFolder> folder_;
  Halt halt_ = Halt::none;
  int64_t first_step_ = progress_.step;
  double peak_tokens_per_second_ = 0;
  Clock::time_point saved_at_ = Clock::now();
};

}  // namespace

Outcome train(const options::Options& options, const engine::Machine& machine) {
  check_complete(options);
  options::loss_scale_config(options,
                             machine.precision.compute_type);  // Refuses before any data is tokenized.
  job::Job& job = machine.job;
  if (job.leads()) check_train_out(options);
  // The job keeps the monitor alive, since an error has unwound all this by the time that it is reported.
  const auto monitor = std::make_shared<Monitor>(options);
  job.on_abort([monitor](int /*status*/, const std::string& message) {
    monitor->alert(message);
    monitor->flush();
  });
  Supervisor supervisor(job, options.train.timeout_s, [monitor](const std::string& finding) {
    log_line("warning: " + finding);
    monitor->alert(finding);
  });
  std::vector<io::SavedStep> checkpoints;
  if (job.leads()) {
    io::refuse_if_held(options.train.out);  // Before a save of the other job can look like damage.
    checkpoints = io::CheckpointFolder(options.train.out).list();
  }

  // Loading checks every piece, so a resume reads each byte once. Damage that shows only then costs a second
  // start.
  for (io::CheckDepth depth = io::CheckDepth::all_but_pieces;; depth = io::CheckDepth::everything) {
    io::TokenFileWatch token_files;
    RunSetup setup(options, machine, newest_whole_checkpoint(options, job, depth));
    const bool unchecked = setup.resumes && depth != io::CheckDepth::everything;
    supervisor.set_layout(setup.layout.mesh, setup.trainer.global_batch);
    setup.state.progress.owes_validation = lacks_validation(setup, job);
    if (has_nothing_to_do(setup)) {
      if (unchecked && !job.first_message(setup.model.checkpoint()->find_damage(job.rank(), job.size(),
                                                                                io::CheckDepth::everything))
                            .empty())
        continue;
      end_without_a_step(setup, job);
      return Outcome::ended;
    }
    const plan::MemoryEstimate memory = estimate_memory(setup, machine);
    Run run(setup, machine, supervisor, *monitor, token_files,
            {.skip = setup.options.data.skip,
             .loads_moments = setup.loads_moments(),
             .reports_damage = unchecked,
             .check_memory = [&] { check_memory(memory, machine); }});
    if (run.found_damage()) continue;
    run.open_folder(checkpoints);
    const Outcome outcome = run.execute();
    monitor->flush();
    return outcome;
  }
}

}  // namespace weft::run
