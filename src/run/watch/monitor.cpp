#include "run/watch/monitor.hpp"

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <thread>

#include "base/log.hpp"
#include "base/strings.hpp"
#include "io/metrics/tensorboard.hpp"
#include "io/metrics/webhook.hpp"
#include "options/run_file.hpp"

namespace weft::run {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kSpikeFactor = 1.5;
constexpr auto kRepeatInterval = std::chrono::minutes(10);

// A kind of trouble that can come at every step.
class Trouble {
 public:
  void report(io::Webhook& webhook, const std::string& text) {
    if (Clock::now() < quiet_until_) {
      ++unreported_;
      return;
    }
    webhook.post(unreported_ > 0
                     ? fmt::format("{} (and {} more since the last such alert)", text, unreported_)
                     : text);
    quiet_until_ = Clock::now() + kRepeatInterval;
    unreported_ = 0;
  }

 private:
  Clock::time_point quiet_until_ = Clock::time_point::min();
  int64_t unreported_ = 0;
};

// Alerts, once for each pause, when no row has come for some time.
class StallWatch {
 public:
  StallWatch(io::Webhook& webhook, double seconds, int64_t steps_done)
      : step_(steps_done), thread_([this, &webhook, seconds] { watch(webhook, seconds); }) {}
  ~StallWatch() {
    std::unique_lock lock(mutex_);
    ended_ = true;
    lock.unlock();
    changed_.notify_all();
    thread_.join();
  }

  void note_row(int64_t step) {
    const std::lock_guard lock(mutex_);
    step_ = step;
    ++rows_;
    changed_.notify_all();
  }

 private:
  void watch(io::Webhook& webhook, double seconds) {
    const std::chrono::duration<double> limit(std::fmin(seconds, 1e8));  // The clock's range is finite.
    Trouble stall;
    std::unique_lock lock(mutex_);
    while (!ended_) {
      const auto moved = [this, seen = rows_] { return ended_ || rows_ != seen; };
      if (changed_.wait_for(lock, limit, moved)) continue;
      stall.report(webhook, fmt::format("no progress for {} after step {}", format_duration(seconds), step_));
      changed_.wait(lock, moved);
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t step_;
  int64_t rows_ = 0;
  bool ended_ = false;
  std::thread thread_;
};

std::string title_of(const options::Options& options) {
  const char* job = std::getenv("SLURM_JOB_ID");
  return fmt::format("weft run {}{}", options.train.out.string(),
                     job != nullptr ? fmt::format(" (Slurm job {})", job) : "");
}

}  // namespace

struct Monitor::State {
  std::filesystem::path events_folder;  // Empty for none.
  std::optional<io::EventFile> events;

  std::optional<io::Webhook> webhook;
  double stall_seconds = 0;
  std::optional<StallWatch> stall_watch;
  Trouble spike, overflow, not_finite;
  double last_loss = 0;  // Of the last step that had one.

  template <class Write>
  void write_events(Write write) {
    try {
      write();
    } catch (const std::exception& error) {
      events.reset();
      log_line(fmt::format("training goes on without TensorBoard's events: {}", error.what()));
    }
  }

  void check_step(io::Webhook& chat, const Json& row) {
    const int64_t step = row.get_int("step");
    const double loss = row.get_double("loss", NAN);
    if (row.get_bool("skipped", false)) {
      not_finite.report(
          chat, fmt::format("step {} was skipped: its loss ({:.4g}) or gradient norm ({:.4g}) is not finite",
                            step, loss, row.get_double("grad_norm", NAN)));
    }
    if (row.get_int("overflows", 0) > 0) {
      overflow.report(
          chat, fmt::format("step {} had a gradient overflow, and was repeated with loss scale {}", step,
                            row.get_double("loss_scale", 1)));
    }
    if (!std::isfinite(loss) || loss <= 0) return;
    if (last_loss > 0 && loss > kSpikeFactor * last_loss)
      spike.report(chat, fmt::format("loss spike at step {}: from {:.4g} to {:.4g}", step, last_loss, loss));
    last_loss = loss;
  }
};

Monitor::Monitor(const options::Options& options) : state_(std::make_unique<State>()) {
  const options::Options::Monitor& settings = options.monitor;
  if (settings.tensorboard) state_->events_folder = options.train.out / "tensorboard";
  if (!settings.webhook.empty())
    state_->webhook.emplace(settings.webhook.text, settings.webhook_format, title_of(options));
  // A warning halfway to the point at which the job ends itself.
  state_->stall_seconds = options.train.timeout_s > 0 ? options.train.timeout_s / 2 : 300;
}

Monitor::~Monitor() = default;

void Monitor::start(const options::Options& resolved, int64_t steps_done) {
  State& state = *state_;
  const int64_t total_steps = resolved.train.steps;
  if (!state.events_folder.empty()) {
    state.write_events(
        [&] { state.events.emplace(state.events_folder, steps_done, options::flat_settings(resolved)); });
  }
  if (!state.webhook) return;
  state.webhook->post(steps_done > 0 ? fmt::format("resumed after step {} of {}", steps_done, total_steps)
                                     : fmt::format("started, with {} to go", count_of(total_steps, "step")));
  state.stall_watch.emplace(*state.webhook, state.stall_seconds, steps_done);
}

void Monitor::record(const Json& row) {
  State& state = *state_;
  state.write_events([&] {
    if (state.events) state.events->append(row);
  });
  if (state.stall_watch) state.stall_watch->note_row(row.get_int("step"));
  if (state.webhook) state.check_step(*state.webhook, row);
}

void Monitor::alert(const std::string& text) {
  if (state_->webhook) state_->webhook->post(text);
}

void Monitor::flush() {
  if (state_->webhook) state_->webhook->flush();
}

}  // namespace weft::run
