#include "run/watch/supervisor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/activity.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "job/signals.hpp"
#include "job/watchdog.hpp"

namespace weft::run {
namespace {

constexpr int kSignalNumbers = 128;
constexpr double kStretchDecay = 0.999;

}  // namespace

Supervisor::Supervisor(job::Job& job, double timeout_seconds, std::function<void(const std::string&)> warn)
    : job_(job), warn_(std::move(warn)), slow_ranks_(job) {
  job.watchdog().watch(timeout_seconds);
  if (job.leads()) time_limit_.emplace();
}

void Supervisor::note_step(double seconds) {
  note_progress();
  if (!stepped_) {
    stretch_seconds_ = seconds;
    stepped_ = true;
  }
  slow_ranks_.note_step(seconds);
}

bool Supervisor::out_of_time(double save_seconds) {
  const auto now = std::chrono::steady_clock::now();
  const double gap = std::chrono::duration<double>(now - polled_at_).count();
  // A single long gap is a save or a suspension, and says nothing about the next one.
  stretch_seconds_ = std::max(kStretchDecay * stretch_seconds_, std::min(gap, last_gap_seconds_));
  polled_at_ = now;
  last_gap_seconds_ = gap;
  // However short the job, it makes one step; or it would be requeued for ever.
  return stepped_ && time_limit_ && time_limit_->is_near(stretch_seconds_, save_seconds);
}

Agreement Supervisor::agree(Halt seen, double save_seconds, const RankState& state) {
  note_progress();
  const int signal = job::caught_stop_signal();
  Halt own = out_of_time(save_seconds) ? Halt::time_limit : Halt::none;
  if (signal != 0) own = Halt::signal;
  own = std::max(own, seen);
  // The largest code is that of the first rank with a signal.
  const int code = signal == 0 ? 0 : (job_.size() - job_.rank()) * kSignalNumbers + signal;
  const std::vector<double> largest = job_.maximum({static_cast<double>(own), static_cast<double>(code),
                                                    static_cast<double>(state.held_bytes),
                                                    state.seconds_since_save, state.is_saving ? 1.0 : 0.0});
  for (const std::string& finding : slow_ranks_.take_findings()) warn_(finding);
  const auto halt = static_cast<Halt>(static_cast<int>(largest[0]));
  if (halt != announced_ && job_.leads()) {
    const auto first = static_cast<int>(largest[1]);
    if (halt == Halt::signal) {
      log_line(fmt::format("rank {} got {}", job_.size() - first / kSignalNumbers,
                           job::stop_signal_name(first % kSignalNumbers)));
    } else if (halt == Halt::time_limit && time_limit_) {
      log_line(fmt::format("the job's time limit is {} away",
                           format_duration(std::max(0.0, time_limit_->seconds_left()))));
    }
  }
  announced_ = halt;
  return {halt, {static_cast<int64_t>(largest[2]), largest[3], largest[4] > 0}};
}

}  // namespace weft::run
