#include "data/tokenize/tokenize_phase.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <future>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"

namespace weft::data {
namespace {

constexpr std::chrono::milliseconds kReportInterval{100};
constexpr double kLogLineSeconds = 10;

struct RankReport {
  int64_t running = 0, bytes = 0, reused_bytes = 0, tokens = 0, reused_parts = 0;
  InputPlace failed_at = kNoPlace;
  int64_t failed_rank = 0;
};

RankReport sum_of_reports(job::Job& job, const RankReport& own) {
  const std::string bytes(reinterpret_cast<const char*>(&own), sizeof(own));
  RankReport sum, each;
  for (const std::string& report : job.gather(bytes)) {
    std::memcpy(&each, report.data(), sizeof(each));
    sum.running += each.running;
    sum.bytes += each.bytes;
    sum.reused_bytes += each.reused_bytes;
    sum.tokens += each.tokens;
    sum.reused_parts += each.reused_parts;
    if (each.failed_at >= sum.failed_at) continue;
    sum.failed_at = each.failed_at;
    sum.failed_rank = each.failed_rank;
  }
  std::memcpy(&sum, job.broadcast({reinterpret_cast<const char*>(&sum), sizeof(sum)}).data(), sizeof(sum));
  return sum;
}

void show_progress(const std::string& activity, const RankReport& sum, int64_t total_bytes, double seconds,
                   bool live) {
  constexpr int64_t kWidth = 10;
  const int64_t done = std::min(sum.bytes, total_bytes);
  std::string line = activity;
  if (total_bytes > 0)
    line += fmt::format("  {}% of {}", 100 * done / total_bytes, format_bytes(total_bytes));
  line += fmt::format("  {} tokens  {} tokens/s", format_count(sum.tokens),
                      format_count(std::llround(static_cast<double>(sum.tokens) / seconds)));
  if (done > sum.reused_bytes) {
    const double left =
        static_cast<double>(total_bytes - done) / static_cast<double>(done - sum.reused_bytes);
    line += fmt::format("  {} left", format_duration(seconds * left));
  }
  if (!live) return log_line(line);
  if (total_bytes == 0) return show_live_line(line);
  show_live_line(fmt::format("[{:.<{}}] {}", std::string(kWidth * done / total_bytes, '#'), kWidth, line));
}

}  // namespace

void PhaseResult::raise_failure() const {
  if (failure) failure->bad_input ? refuse("{}", failure->message) : fail("{}", failure->message);
}

PhaseResult run_phase(job::Job& job, const std::string& activity, int64_t total_bytes,
                      const std::function<void(RankProgress&)>& work) {
  RankProgress progress;
  std::string error;  // A letter for its kind, then the message.
  const std::future<void> done = std::async(std::launch::async, [&] {
    try {
      work(progress);
    } catch (const std::exception& thrown) {
      error =
          fmt::format("{}{}", dynamic_cast<const InputError*>(&thrown) != nullptr ? 'i' : 'f', thrown.what());
    }
  });

  const bool shows = job.leads() && !activity.empty(), live = job.rank_info().on_terminal;
  const auto started = std::chrono::steady_clock::now();
  double shown_at = 0;
  RankReport sum;
  do {
    const bool running = done.wait_for(kReportInterval) != std::future_status::ready;
    sum = sum_of_reports(
        job, {running ? 1 : 0, progress.bytes, progress.reused_bytes, progress.tokens, progress.reused_parts,
              running || error.empty() ? kNoPlace : progress.failed_at.load(), job.rank()});
    if (sum.failed_at < progress.stop_after) progress.stop_after = sum.failed_at;
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
    if (shows && sum.running > 0 && (live || seconds - shown_at >= kLogLineSeconds)) {
      show_progress(activity, sum, total_bytes, seconds, live);
      shown_at = seconds;
    }
  } while (sum.running > 0);
  if (shows && live) show_live_line("");

  if (sum.failed_at == kNoPlace) return {std::nullopt, sum.reused_parts};
  const std::string first = job.all_gather(job.rank() == sum.failed_rank ? error : "").at(sum.failed_rank);
  return {PhaseFailure{sum.failed_at, first.front() == 'i', first.substr(1)}, sum.reused_parts};
}

void on_leader(job::Job& job, const std::function<void()>& work) {
  run_phase(job, "", 0, [&](RankProgress&) {
    if (job.leads()) work();
  }).raise_failure();
}

}  // namespace weft::data
