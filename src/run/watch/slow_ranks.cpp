#include "run/watch/slow_ranks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/activity.hpp"
#include "base/range.hpp"

namespace weft::run {
namespace {

constexpr size_t kSamples = 10;
// All of a job's first steps are timed, and then one in a few.
constexpr int64_t kFirstSteps = 50;
constexpr int64_t kStepsPerSample = 7;
// A rank is slow if it is behind by both of these in all samples but one.
constexpr double kSlowFactor = 1.25;
constexpr double kLeastLagSeconds = 0.005;

// The lower one, so that of two ranks the faster sets the standard.
double median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

std::vector<double> usual_times(const std::vector<std::vector<double>>& times,
                                const std::vector<int>& ranks) {
  std::vector<double> usual(kSamples);
  std::vector<double> column(ranks.size());
  for (size_t sample = 0; sample < kSamples; ++sample) {
    for (size_t i = 0; i < ranks.size(); ++i) column[i] = times[ranks[i]][sample];
    usual[sample] = median(column);
  }
  return usual;
}

bool lags(const std::vector<double>& own, const std::vector<double>& expected) {
  size_t behind = 0;
  for (size_t i = 0; i < kSamples; ++i)
    behind += own[i] > std::max(kSlowFactor * expected[i], expected[i] + kLeastLagSeconds) ? 1 : 0;
  return behind + 1 >= kSamples;
}

}  // namespace

SlowRanks::SlowRanks(job::HostGroup& job)
    : job_(job), everyone_(job.split(0, job.rank())), first_ratios_(job.size()), reported_(job.size()) {
  everyone_->set_name("control");
}

void SlowRanks::set_layout(const parallel::MeshShape& mesh, int64_t global_batch) {
  classes_.clear();
  for (int rank = 0; rank < job_.size(); ++rank) {
    const parallel::MeshPlace place = parallel::place_of(rank, mesh);
    classes_[{place.pp, part_of(global_batch, mesh.dp, place.dp).size()}].push_back(rank);
  }
  spreads_experts_ = mesh.ep > 1;
}

SlowRanks::~SlowRanks() noexcept(false) {
  if (std::uncaught_exceptions() == 0) sending_.wait();
  time_waits(false);
}

void SlowRanks::note_step(double seconds) {
  if (job_.size() == 1) return;
  // The first step warms up, and is not timed.
  if (timing_waits()) samples_.push_back(std::max(1e-9, seconds - take_waits(seconds)));
  ++steps_;
  time_waits(steps_ <= kFirstSteps || steps_ % kStepsPerSample == 0);
  if (samples_.size() < kSamples) return;

  times_.assign(job_.leads() ? job_.size() : 1, std::exchange(samples_, {}));
  const auto row = [&](int rank) { return Tensor::borrow(times_[rank].data(), DType::fp64, 1, kSamples); };
  std::vector<Transfer> sends, receives;
  if (!job_.leads()) sends.push_back({row(0), 0});
  for (int rank = 1; rank < std::ssize(times_); ++rank) receives.push_back({row(rank), rank});
  sending_.wait();
  sending_ = everyone_->exchange(sends, receives);
}

std::vector<std::string> SlowRanks::take_findings() {
  sending_.wait();
  const std::vector<std::vector<double>> times = std::exchange(times_, {});
  return job_.leads() && !times.empty() ? judge(times) : std::vector<std::string>{};
}

std::vector<std::string> SlowRanks::judge(const std::vector<std::vector<double>>& times) {
  std::vector<int> everyone;
  for (const auto& [work, peers] : classes_) everyone.insert(everyone.end(), peers.begin(), peers.end());
  std::vector<std::string> findings;
  for (const auto& [work, peers] : classes_) {
    const bool alone = peers.size() == 1;
    std::vector<int> standard = alone ? everyone : peers;
    if (alone) std::erase(standard, peers[0]);
    std::vector<double> expected = usual_times(times, standard);
    if (alone) {
      // No rank has the same work, so it is held to how it compared with the others at first.
      double& ratio = first_ratios_[peers[0]];
      if (ratio == 0) ratio = median(times[peers[0]]) / median(expected);
      for (double& time : expected) time *= ratio;
    }
    for (const int rank : peers) {
      if (reported_[rank] || !lags(times[rank], expected)) continue;
      reported_[rank] = true;
      findings.push_back(
          fmt::format("rank {} on {} is slow: its own work takes {:.3g} s a step, against {:.3g} s {}{}",
                      rank, job_.rank_info().hosts.at(rank), median(times[rank]), median(expected),
                      alone ? "at its earlier pace" : "on ranks with the same work",
                      spreads_experts_ ? "; its experts may be getting more tokens" : ""));
    }
  }
  return findings;
}

}  // namespace weft::run
