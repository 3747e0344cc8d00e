#include "run/run.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/log.hpp"
#include "base/strings.hpp"
#include "engine/state_transfer.hpp"
#include "io/files.hpp"
#include "io/run_lock.hpp"
#include "io/tokens/file_watch.hpp"
#include "model/flops.hpp"
#include "run/inputs.hpp"
#include "run/memory_check.hpp"
#include "run/run_setup.hpp"
#include "run/state/checkpoint_choice.hpp"
#include "run/state/folder_checks.hpp"
#include "run/state/launches.hpp"
#include "run/state/run_folder.hpp"
#include "run/watch/expert_metrics.hpp"
#include "run/watch/layer_norms.hpp"
#include "run/watch/monitor.hpp"
#include "run/watch/progress_display.hpp"
#include "run/watch/supervisor.hpp"
#include "run/watch/trace_file.hpp"

namespace weft::run {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string_view cause_of(Halt halt) {
  if (halt == Halt::request) return "as weft stop asked";
  return halt == Halt::signal ? "by a signal" : "before the time limit";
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

// Collective. A short run can end before train.max_bad_steps is reached.
void fail_if_all_skipped(const RunSetup& setup, job::Job& job) {
  const Progress& progress = setup.state.progress;
  if (progress.bad_steps_in_a_row == 0) return;
  // A branch does not start at step 0.
  const std::vector<Launch> launches = job.leads() && setup.options.model.carry == "all"
                                           ? read_launches(setup.options.train.out)
                                           : std::vector<Launch>();
  if (progress.bad_steps_in_a_row <
      progress.step - job.sum(launches.empty() ? 0 : launches.front().from.step))
    return;
  fail(
      "every step of {} was skipped, since its loss or gradient was not finite, so the weights are as they "
      "began; see whether the model overflows in train.precision = \"{}\"",
      setup.options.train.out.string(), setup.options.train.precision);
}

bool has_nothing_to_do(const RunSetup& setup) {
  const Progress& progress = setup.state.progress;
  return progress.step > setup.last_step() ||
         (progress.step == setup.last_step() && !progress.owes_validation);
}

std::string describe_end(const RunSetup& setup) {
  const options::Options::Train& settings = setup.options.train;
  const int64_t step = setup.state.progress.step;
  if (step >= settings.steps)
    return fmt::format("{} has already finished, at step {}", settings.out.string(), step);
  return fmt::format("{} is already at step {}; raise train.stop_after or leave it out to go on",
                     settings.out.string(), step);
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
        session_(machine, setup.layout, setup.model, options::trainer_config(options_), start) {}

  bool found_damage() const { return session_.damaged(); }

  // `checkpoints` are those that the folder held before the setup looked at it.
  void open_folder(const std::vector<io::SavedStep>& checkpoints) {
    const std::filesystem::path& out = options_.train.out;
    if (machine_.job.leads()) {
      io::make_folders(out);
      check_writable(options_);
      lock_.emplace(out);
      if (io::CheckpointFolder(out).list() != checkpoints)
        fail("another job changed the checkpoints in {} while this one started; start it again",
             out.string());
    }
    machine_.job.barrier();
    introduce(session_.decoder().store());
    folder_.emplace(machine_.job, options_, progress_.step, setup_.changes);
    if (!machine_.job.leads()) return;
    record_launch(options_, progress_, engine::describe(setup_.layout), machine_.device.description());
    monitor_.start(progress_.step, options_.train.steps);
  }

  Outcome execute() {
    const int64_t last_step = setup_.last_step();
    ProgressDisplay display(progress_.step, last_step, options_.train.steps,
                            machine_.job.rank_info().on_terminal, peak_tokens_per_second());
    std::optional<TraceFile> trace;
    if (setup_.layout.traces)
      trace.emplace(machine_.job, session_.trainer().timeline(), setup_.layout.mesh,
                    options_.train.out / "trace.json");
    saved_at_ = Clock::now();
    if (progress_.step < last_step) session_.read_first_batch(setup_.training_data, progress_);
    if (!halts() && progress_.owes_validation) validate();
    while (halt_ == Halt::none && progress_.step < last_step) {
      advance(display);
      if (trace) trace->add_step(progress_.step == last_step || halt_ != Halt::none);
    }
    folder_->finish();
    return conclude();
  }

 private:
  void say(const std::string& line) const {
    if (machine_.job.leads()) log_line(line);
  }

  void introduce(const parallel::ParameterStore& store) const {
    int64_t parameters = 0;
    for (const io::TensorInfo& tensor : engine::tensor_list(store)) parameters += tensor.size();
    const options::Options::Train& train = options_.train;
    say(fmt::format("model   {}, {} parameters, {}", setup_.model.config().family, format_count(parameters),
                    setup_.model.weights() == nullptr
                        ? "fresh"
                        : (setup_.resumes ? "resumed from " : "from ") + setup_.model.path().string()));
    const int64_t sequences_at_end = advanced_to(train.steps, options_, progress_).sequences_taken;
    for (const std::string& line : describe_data(setup_.training_data, sequences_at_end))
      say("data    " + line);
    if (setup_.validation_data) {
      for (const std::string& line : describe_data(*setup_.validation_data)) say("valid   " + line);
    }
    say(fmt::format("run     {} of {} x {} tokens, in {}", count_of(train.steps, "step"), train.global_batch,
                    options_.data.seq_len, train.out.string()));
    say(fmt::format("layout  {}, micro_batch={}, {} on {}", engine::describe(setup_.layout),
                    setup_.layout.micro_batch, train.precision, machine_.device.description()));
  }

  double peak_tokens_per_second() const {
    constexpr double kUnit = 1e6;  // Keeps the sum over many ranks within 64 bits.
    const auto units = static_cast<double>(machine_.job.sum(std::llround(machine_.peak_flops / kUnit)));
    return units * kUnit / model::model_flops_per_token(setup_.model.config(), options_.data.seq_len);
  }

  // The next step's sequences have been read by now, so no step is taken on bytes that have changed.
  RankState agree() {
    constexpr size_t kIdleFilesToCheck = 16;
    Halt seen = lock_ && lock_->stop_requested() ? Halt::request : Halt::none;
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
    const double tokens_per_second =
        static_cast<double>(options_.train.global_batch * options_.data.seq_len) / seconds_since(started);
    record(metrics_row(result, tokens_per_second, static_cast<double>(largest.held_bytes)));
    if (machine_.job.leads()) display.show(step, result.loss, tokens_per_second);
    if (result.skipped) handle_bad_step();
    folder_->prepare(session_.trainer().model_state(), step, largest.seconds_since_save);
    folder_->poll(largest.is_saving);

    progress_.owes_validation =
        setup_.validation_data && (step == options_.train.steps || is_multiple_of(options_.train.eval_every));
    if (halt_ == Halt::none && progress_.owes_validation) validate();

    const options::Options::Checkpoint& rules = options_.checkpoint;
    const bool due = rules.every > 0 ? is_multiple_of(rules.every)
                                     : largest.seconds_since_save >= 60 * rules.every_minutes;
    const bool last = halt_ != Halt::none || step == setup_.last_step();
    if (!rules.enabled || !(due || last)) return;
    folder_->save(session_.trainer().model_state(), hf::model_documents(setup_.model), setup_.state,
                  step == options_.train.stop_after, last);
    saved_at_ = Clock::now();
  }

  Json metrics_row(const engine::StepResult& result, double tokens_per_second, double peak_bytes) {
    Json row = Json::object();
    row.set("step", progress_.step)
        .set("loss", result.loss)
        .set("grad_norm", result.grad_norm)
        .set("lr", result.lr);
    row.set("scored_tokens", result.loss_tokens).set("tokens_per_s", tokens_per_second);
    row.set("peak_memory_mib", peak_bytes / (1 << 20));
    if (const int64_t experts = setup_.model.config().experts(); experts > 0)
      add_expert_metrics(result, experts, options_.train.global_batch, row);
    if (session_.trainer().config().loss_scale) row.set("loss_scale", result.loss_scale);
    if (result.overflows > 0) row.set("overflows", result.overflows);
    if (result.skipped) row.set("skipped", true);
    if (is_multiple_of(options_.monitor.detail_every))
      add_layer_norms(machine_.job, session_.decoder(), result.loss_scale, row);
    return row;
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
    say(fmt::format("step {}  validation loss {:.4f} on {}", progress_.step, validation->loss,
                    count_of(validation->tokens, "token")));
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

  void report_changed_data(bool complete) {
    const std::string change = machine_.job.first_message(token_files_.find_change());
    if (complete)
      return say(fmt::format("warning: {}, but only after the run had read all it needed", change));
    fail(
        "{} during the run, which stopped after step {} without training on the new bytes{}. Put the file "
        "back and "
        "start it again, or give train.allow_changes=true to go on with other data",
        change, progress_.step,
        options_.checkpoint.enabled ? "" : ", unsaved because checkpoint.enabled is false");
  }

  Outcome conclude() {
    const bool complete = progress_.step == setup_.last_step() && !progress_.owes_validation;
    if (complete) fail_if_all_skipped(setup_, machine_.job);
    if (halt_ == Halt::changed_data) report_changed_data(complete);
    const bool interrupted = !complete && halt_ != Halt::request;
    const bool finished = complete && progress_.step == options_.train.steps;
    std::string line = fmt::format("{} after step {}", finished ? "finished" : "stopped", progress_.step);
    if (!complete) line += fmt::format(" {}", cause_of(halt_));
    if (!finished && !options_.checkpoint.enabled) line += ", unsaved because checkpoint.enabled is false";
    if (interrupted && !options_.checkpoint.enabled) fail("{}", line);
    if (!finished) say(interrupted ? line + "; start it again to go on" : line);
    if (machine_.job.leads()) monitor_.alert(line);
    return interrupted ? Outcome::interrupted : Outcome::ended;
  }

  const engine::Machine& machine_;
  RunSetup& setup_;
  const options::Options& options_;
  Progress& progress_;
  Supervisor& supervisor_;
  Monitor& monitor_;
  io::TokenFileWatch& token_files_;
  Session session_;
  std::optional<io::RunLock> lock_;  // Rank 0's.
  std::optional<RunFolder> folder_;
  Halt halt_ = Halt::none;
  Clock::time_point saved_at_;
};

}  // namespace

Outcome train(options::Options options, const engine::Machine& machine) {
  check_complete(options);
  options::resolve_loss_scale(options);
  job::Job& job = machine.job;
  if (job.leads()) check_train_out(options);
  // The job keeps the monitor alive, since an error has unwound all this by the time that it is reported.
  const auto monitor = std::make_shared<Monitor>(options);
  job.on_abort([monitor](int /*status*/, const std::string& message) {
    monitor->alert(message);
    monitor->flush();
  });
  Supervisor supervisor(job, options, [monitor](const std::string& finding) {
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
    supervisor.set_layout(setup.options);
    setup.state.progress.owes_validation = lacks_validation(setup, job);
    if (has_nothing_to_do(setup)) {
      if (unchecked && !job.first_message(setup.model.checkpoint()->find_damage(job.rank(), job.size(),
                                                                                io::CheckDepth::everything))
                            .empty())
        continue;
      fail_if_all_skipped(setup, job);
      if (job.leads()) log_line(describe_end(setup));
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
