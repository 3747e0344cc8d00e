// Timing of calls that may return before they have run.
#include <algorithm>
#include <chrono>
#include <cmath>

#include "cli/bench.hpp"

namespace weft::cli::bench {
namespace {

constexpr int kTurns = 5;
// Long enough that the wait at the end of a turn, some 10 µs on a GPU, does not count.
constexpr double kTurnSeconds = 0.02;
constexpr double kMostCalls = 1000;

double seconds_per_call(const Contender& contender, int calls, job::Job& job) {
  contender.device.synchronize();
  job.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) contender.call();
  contender.device.synchronize();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return job.maximum({elapsed.count() / calls}).front();
}

}  // namespace

std::vector<double> time_in_turns(const std::vector<Contender>& contenders, job::Job& job, Scale scale) {
  std::vector<double> seconds;
  for (const Contender& contender : contenders) {
    contender.call();  // The first call loads code and touches pages.
    seconds.push_back(seconds_per_call(contender, 1, job));
  }
  if (scale == Scale::small) return seconds;

  std::vector<std::vector<double>> turns(contenders.size());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      const double calls = std::min(std::ceil(kTurnSeconds / seconds[i]), kMostCalls);
      turns[i].push_back(seconds_per_call(contenders[i], static_cast<int>(calls), job));
    }
  }
  for (size_t i = 0; i < contenders.size(); ++i) {
    std::ranges::sort(turns[i]);
    seconds[i] = turns[i][kTurns / 2];
  }
  return seconds;
}

}  // namespace weft::cli::bench
