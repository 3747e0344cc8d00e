#include "job/signals.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace weft::job {
namespace {

struct StopSignal {
  int number;
  const char* name;
};

constexpr std::array<StopSignal, 6> kStopSignals{{{SIGUSR1, "SIGUSR1"},
                                                  {SIGUSR2, "SIGUSR2"},
                                                  {SIGTERM, "SIGTERM"},
                                                  {SIGINT, "SIGINT"},
                                                  {SIGHUP, "SIGHUP"},
                                                  {SIGXCPU, "SIGXCPU"}}};

// Wrappers such as `timeout` deliver one Ctrl-C twice.
constexpr int64_t kEchoMilliseconds = 1000;

std::atomic<int> first_signal = 0;
std::atomic<int64_t> first_interrupt_at = 0;

void note_signal(int number) {
  int none = 0;
  first_signal.compare_exchange_strong(none, number);
  if (number != SIGINT) return;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = int64_t{time.tv_sec} * 1000 + time.tv_nsec / 1000000;
  int64_t first = 0;
  if (first_interrupt_at.compare_exchange_strong(first, now) || now - first < kEchoMilliseconds) return;
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

}  // namespace

void catch_stop_signals(const std::function<void()>& start_libraries) {
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  sigset_t signals{};
  sigemptyset(&signals);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  for (const auto& [number, name] : kStopSignals) {
    struct sigaction inherited{};
    sigaction(number, nullptr, &inherited);
    if (number == SIGHUP && inherited.sa_handler == SIG_IGN) continue;  // As nohup asks.
    sigaction(number, &action, nullptr);
    sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  start_libraries();
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

void release_stop_signals() { std::signal(SIGTERM, SIG_DFL); }

int caught_stop_signal() { return first_signal; }

const char* stop_signal_name(int number) {
  return std::ranges::find(kStopSignals, number, &StopSignal::number)->name;
}

}  // namespace weft::job
