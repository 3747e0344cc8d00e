#include "job/watchdog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <numeric>

namespace weft::job {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Answers = std::map<int, Heartbeat>;

constexpr double kTickSeconds = 0.05;
// A tick that took longer was suspended, most likely with the whole job.
constexpr double kLongestTickSeconds = 0.25;
constexpr double kStallSeconds = 5;  // After which the device is asked what holds it up.
constexpr double kBusyShareOfCore = 0.05;
constexpr size_t kMostRanksNamed = 8;

std::string place(const RankInfo& rank_info, int rank) {
  return fmt::format("rank {} on {}", rank, rank_info.hosts.at(rank));
}

std::string describe_silence(const RankInfo& rank_info, const std::vector<int>& silent) {
  std::string text = place(rank_info, silent[0]) + " does not answer";
  for (size_t i = 1; i < std::min(silent.size(), kMostRanksNamed); ++i)
    text += fmt::format(", nor does {}", place(rank_info, silent[i]));
  if (silent.size() > kMostRanksNamed)
    text += fmt::format(", nor do {} more", silent.size() - kMostRanksNamed);
  return text;
}

std::string describe_deadlock(const Answers& answers) {
  std::map<std::string, std::vector<int>> by_call;
  for (const auto& [rank, answer] : answers) by_call[answer.waits_in.data()].push_back(rank);
  std::string text = "all ranks answer and wait, so the network may have failed";
  for (const auto& [call, ranks] : by_call) {
    text += fmt::format("; rank {}{} in {}", ranks[0],
                        ranks.size() > 1 ? fmt::format(" and {} more", ranks.size() - 1) : "", call);
  }
  return text;
}

// A rank that is silent is to blame. Failing that, it is the first to have stopped of those that wait for
// nobody.
std::string describe_stall(const RankInfo& rank_info, const Answers& answers, double seconds) {
  std::vector<int> silent;
  int waiter = -1;
  int culprit = -1;
  for (int rank = 0; rank < rank_info.size; ++rank) {
    const auto found = answers.find(rank);
    if (found == answers.end()) {
      silent.push_back(rank);
    } else if (found->second.waits_for_others) {
      if (waiter < 0) waiter = rank;
    } else if (culprit < 0 || found->second.idle_seconds > answers.at(culprit).idle_seconds) {
      culprit = rank;
    }
  }
  std::string cause;
  if (!silent.empty()) {
    culprit = silent[0];
    cause = describe_silence(rank_info, silent);
  } else if (culprit >= 0) {
    const std::string own_wait = answers.at(culprit).waits_in.data();
    cause = fmt::format("{} is stuck in {}", place(rank_info, culprit),
                        own_wait.empty() ? "its own work, such as reading or writing a file" : own_wait);
  } else {
    cause = describe_deadlock(answers);
  }
  if (waiter < 0) return fmt::format("there was no progress for {:g} s; {}", seconds, cause);
  return fmt::format("rank {} waited {:g} s for {} in {}; {}", waiter, seconds,
                     culprit < 0 ? "the others" : fmt::format("rank {}", culprit),
                     answers.at(waiter).waits_in.data(), cause);
}

}  // namespace

void Watchdog::watch(double seconds) {
  limit_ = seconds;
  note_progress();
  if (!thread_.joinable()) thread_ = std::thread([this] { patrol(); });
}

void Watchdog::stop() {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Watchdog::watch_device(DeviceProbe* probe) {
  const std::lock_guard guard(probe_mutex_);
  asking_ = {};
  probe_ = probe;
}

void Watchdog::look_at_device() {
  const std::lock_guard guard(probe_mutex_);
  if (probe_ == nullptr) return;
  if (const std::string failure = probe_->failure(); !failure.empty()) job_.abort(1, "weft: " + failure);
  const bool stalls = idle_ >= std::min(limit_ / 4, kStallSeconds);
  const std::lock_guard holdup_guard(holdup_mutex_);
  if (asking_.valid() && asking_.wait_for(Seconds(0)) == std::future_status::ready) holdup_ = asking_.get();
  if (!stalls) holdup_ = {};
  if (stalls && !asking_.valid()) asking_ = std::async(std::launch::async, &DeviceProbe::holdup, probe_);
}

// The host is ahead of its GPU, so the GPU's wait for others came first.
Heartbeat Watchdog::own_answer() const {
  Wait wait = current_wait();
  const std::lock_guard guard(holdup_mutex_);
  if (holdup_.for_others || wait.what.empty()) wait = holdup_;
  Heartbeat answer{.idle_seconds = idle_, .watches = limit_ > 0, .waits_for_others = wait.for_others};
  wait.what.copy(answer.waits_in.data(), answer.waits_in.size() - 1);
  return answer;
}

void Watchdog::receive(int rank, const Heartbeat& answer) {
  const std::lock_guard guard(mutex_);
  answers_[rank] = answer;
}

double Watchdog::answer_seconds() const { return std::clamp(limit_ / 4, 0.5, 10.0); }

// It leaves time for two heartbeat requests that go unanswered.
double Watchdog::suspicious_seconds() const { return std::max(limit_ - 2 * answer_seconds(), limit_ / 2); }

bool Watchdog::tick() {
  std::unique_lock guard(mutex_);
  if (wake_.wait_for(guard, Seconds(kTickSeconds), [&] { return stopping_; })) return false;
  const Clock::time_point now = Clock::now();
  const double passed = std::min(Seconds(now - ticked_at_).count(), kLongestTickSeconds);
  ticked_at_ = now;
  awake_ += passed;
  bool progressed = take_progress();
  if (starting_) {
    const double used = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
    progressed |= used - cpu_seconds_ > kBusyShareOfCore * passed && current_wait().what.empty();
    cpu_seconds_ = used;
  }
  idle_ = progressed ? 0 : idle_ + passed;
  quiet_ = progressed ? 0 : quiet_ + passed;
  guard.unlock();
  look_at_device();
  return true;
}

Watchdog::Answers Watchdog::request_heartbeats(const std::vector<int>& ranks) {
  {
    const std::lock_guard guard(mutex_);
    answers_.clear();
  }
  job_.request_heartbeats(ranks);
  Answers answers;
  const auto all_answered = [&] {
    return std::all_of(ranks.begin(), ranks.end(), [&](int rank) { return answers.contains(rank); });
  };
  const double start = awake_;
  while (!all_answered() && awake_ < start + answer_seconds() && tick()) {
    const std::lock_guard guard(mutex_);
    answers = answers_;
  }
  for (const auto& [rank, answer] : answers) {
    if (answer.watches) quiet_ = std::min(quiet_, answer.idle_seconds + (awake_ - start));
  }
  return answers;
}

void Watchdog::patrol() {
  ticked_at_ = Clock::now();
  const int self = job_.rank();
  const auto suspicious = [&] { return quiet_ >= suspicious_seconds(); };
  int speaker = 0;
  while (tick()) {
    if (!suspicious()) continue;
    // As long as the speaker is there, the job is its business. This spares a large job all-to-all
    // heartbeats.
    if (speaker != self) {
      const Answers answers = request_heartbeats({speaker});
      if (answers.contains(speaker) && answers.at(speaker).watches) {
        quiet_ = std::min(quiet_, suspicious_seconds() - answer_seconds() / 2);
        continue;
      }
    }
    std::vector<int> ranks(job_.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    Answers answers = request_heartbeats(ranks);
    while (suspicious() && quiet_ < limit_) {
      if (!tick()) return;
    }
    if (!suspicious()) continue;
    std::erase_if(ranks, [&](int rank) { return !answers.contains(rank); });
    answers = request_heartbeats(ranks);
    if (!answers.contains(self)) {
      // This rank is stuck inside MPI and hears nobody. Others may be too, so they take turns.
      for (const double end = awake_ + std::min(3.0 * self, 60.0); awake_ < end && suspicious();) {
        if (!tick()) return;
      }
    }
    if (!tick()) return;
    if (quiet_ < limit_) continue;
    const bool deaf = !answers.contains(self);
    answers[self] = own_answer();
    speaker = std::find_if(answers.begin(), answers.end(), [](const auto& one) {
                return one.second.watches;
              })->first;
    if (speaker != self) continue;
    const double limit = limit_;
    const std::string stall = deaf ? fmt::format("{} waited {:g} s inside MPI, and cannot ask the others why",
                                                 place(job_.rank_info(), self), limit)
                                   : describe_stall(job_.rank_info(), answers, limit);
    job_.end(1, fmt::format("weft: {}. If so long a wait is normal, raise train.timeout_s", stall));
  }
}

}  // namespace weft::job
