#include "run/watch/time_limit.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/activity.hpp"
#include "base/log.hpp"

namespace weft::run {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr double kSlackSeconds = 60;
constexpr double kUnknownSaveSeconds = 240;
// The two above take no more than this of a short job.
constexpr double kLargestSlackShare = 0.2;
constexpr double kSqueueSeconds = 5;

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The first line that a program prints, or nothing if that takes too long.
std::string first_line_of(std::vector<std::string> words, double seconds) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return "";
  std::vector<char*> arguments(words.size() + 1);
  std::transform(words.begin(), words.end(), arguments.begin(),
                 [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const bool started =
      posix_spawnp(&child, words[0].c_str(), &actions, nullptr, arguments.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string text;
  for (const double end = unix_time() + seconds; started && unix_time() < end;) {
    note_progress();
    pollfd readable{.fd = ends[0], .events = POLLIN, .revents = 0};
    if (poll(&readable, 1, 50) <= 0) continue;
    std::array<char, 256> block{};
    const ssize_t count = read(ends[0], block.data(), block.size());
    if (count <= 0) break;
    text.append(block.data(), count);
    if (text.find('\n') != std::string::npos || text.size() > block.size()) break;
  }
  close(ends[0]);
  if (started) {
    kill(child, SIGKILL);
    std::thread([child] { waitpid(child, nullptr, 0); }).detach();
  }
  const size_t end = text.find('\n');
  return end == std::string::npos ? "" : text.substr(0, end);
}

// Slurm writes [[days-]hours:]minutes:seconds.
std::optional<double> parse_duration(const std::string& text) {
  if (text.starts_with("UNLIMITED") || text.starts_with("NOT_SET")) return kNever;
  std::vector<int> fields;
  const char* const end = text.data() + text.size();
  for (const char* at = text.data(); at < end; ++at) {
    const auto [next, error] = std::from_chars(at, end, fields.emplace_back());
    if (error != std::errc()) return std::nullopt;
    at = next;
    if (at == end) break;
  }
  constexpr std::array<double, 4> kUnits{1, 60, 3600, 86400};
  if (fields.size() < 2 || fields.size() > kUnits.size()) return std::nullopt;
  double seconds = 0;
  for (size_t i = 0; i < fields.size(); ++i) seconds += kUnits.at(i) * fields[fields.size() - 1 - i];
  return seconds;
}

std::optional<double> end_by_squeue(double patience_seconds) {
  std::string job = variable("SLURM_JOB_ID");
  if (job.empty()) return std::nullopt;
  // One task of an array has the array's own id, which would list them all.
  if (const std::string task = variable("SLURM_ARRAY_TASK_ID"); !task.empty())
    job = fmt::format("{}_{}", variable("SLURM_ARRAY_JOB_ID"), task);
  const double asked_at = unix_time();
  const auto left = parse_duration(first_line_of({"squeue", "-h", "-j", job, "-o", "%L"}, patience_seconds));
  return left ? std::optional(asked_at + *left) : std::nullopt;
}

double first_known_end() {
  const double given = std::strtod(variable("SLURM_JOB_END_TIME").c_str(), nullptr);
  if (given > 0) return given;
  const std::optional<double> told = end_by_squeue(kSqueueSeconds);
  if (!told && !variable("SLURM_JOB_ID").empty()) {
    log_line(
        "warning: squeue does not tell this job's time limit, so only a signal will make the run save before "
        "it; set SLURM_JOB_END_TIME, or use sbatch --signal");
  }
  return told.value_or(kNever);
}

}  // namespace

TimeLimit::TimeLimit() : end_(first_known_end()), granted_seconds_(std::max(0.0, seconds_left())) {}

double TimeLimit::seconds_left() const { return end_ - unix_time(); }

bool TimeLimit::is_near(double stretch_seconds, double save_seconds) {
  if (reached_) return true;
  const double slack = std::min(kSlackSeconds + (save_seconds > 0 ? 0 : kUnknownSaveSeconds),
                                kLargestSlackShare * granted_seconds_);
  // One save may still be under way, and the last may take twice as long as usual.
  const double needed = 2 * stretch_seconds + 3 * save_seconds + slack;
  if (seconds_left() > needed) return false;
  end_ = std::max(end_, end_by_squeue(std::clamp(slack / 4, 1.0, kSqueueSeconds)).value_or(end_));
  // squeue rounds to seconds, which is no extension.
  reached_ = seconds_left() <= needed + 2;
  return reached_;
}

}  // namespace weft::run
