#include "job/job.hpp"

#include <unistd.h>

#include <array>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "base/log.hpp"
#include "job/watchdog.hpp"

namespace weft::job {
namespace {

constexpr std::chrono::seconds kAbortHookLimit{40};

class SoloJob final : public Job {
 public:
  using Job::Job;
  ~SoloJob() override { watchdog().stop(); }
  void barrier() override {}
  std::string broadcast(std::string bytes) override { return bytes; }
  std::vector<std::string> gather(const std::string& bytes) override { return {bytes}; }
  std::vector<std::string> all_gather(const std::string& bytes) override { return {bytes}; }
  std::vector<double> maximum(std::vector<double> values) override { return values; }
  int64_t sum(int64_t value) override { return value; }
  std::unique_ptr<Group> split(int /*color*/, int /*key*/) override { return make_solo_group(); }
  [[noreturn]] void abort(int status, const std::string& message) override { end(status, message); }
  void request_heartbeats(const std::vector<int>& /*ranks*/) override {
    watchdog().receive(0, watchdog().own_answer());
  }
  [[noreturn]] void end(int status, const std::string& message) override {
    announce_end(status, message);
    std::_Exit(status);
  }
};

}  // namespace

std::string host_name() {
  if (const char* name = std::getenv("SLURMD_NODENAME")) return name;
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

struct Job::Ending {
  std::mutex turn;  // Whoever announces the end keeps it.
  AbortHook abort_hook;
  std::mutex mutex;
  std::condition_variable finished;
  bool announced = false;
};

Job::Job(RankInfo rank_info)
    : HostGroup(std::move(rank_info)),
      ending_(std::make_unique<Ending>()),
      watchdog_(std::make_unique<Watchdog>(*this)) {}

Job::~Job() = default;

Watchdog& Job::watchdog() { return *watchdog_; }

std::string HostGroup::first_message(const std::string& own) {
  if (sum(own.empty() ? 0 : 1) == 0) return {};
  std::string first;
  for (const std::string& message : gather(own)) {
    if (first.empty()) first = message;
  }
  return broadcast(first);
}

int64_t HostGroup::sum_over_node(int64_t value) {
  const std::vector<int64_t> values = all_gather_values(value);
  int64_t total = 0;
  for (int other = 0; other < size(); ++other) {
    if (rank_info_.nodes[other] == rank_info_.nodes[rank()]) total += values[other];
  }
  return total;
}

void Job::on_abort(AbortHook abort_hook) {
  const std::lock_guard guard(ending_->turn);
  ending_->abort_hook = std::move(abort_hook);
}

void Job::announce_end(int status, const std::string& message) {
  ending_->turn.lock();
  // On a thread of its own, since a stuck log or alert must not keep the job alive.
  std::thread([&ending = *ending_, status, message] {
    log_line(message);
    std::fflush(stdout);
    try {
      if (ending.abort_hook) ending.abort_hook(status, message);
    } catch (const std::exception& error) {
      log_line(std::string("warning: ") + error.what());
    }
    const std::lock_guard guard(ending.mutex);
    ending.announced = true;
    ending.finished.notify_one();
  }).detach();
  std::unique_lock guard(ending_->mutex);
  ending_->finished.wait_for(guard, kAbortHookLimit, [&] { return ending_->announced; });
}

std::unique_ptr<Job> make_solo_job(const RankInfo& rank_info) { return std::make_unique<SoloJob>(rank_info); }

}  // namespace weft::job
