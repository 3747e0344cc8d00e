#include "run/watch/progress_display.hpp"

#include <fmt/core.h>

#include <cmath>
#include <string>

#include "base/log.hpp"
#include "base/strings.hpp"

namespace weft::run {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kBarWidth = 10;

}  // namespace

ProgressDisplay::ProgressDisplay(int64_t steps_done, int64_t last_step, int64_t total_steps, bool live,
                                 double peak_tokens_per_second)
    : first_step_(steps_done + 1),
      last_step_(last_step),
      total_steps_(total_steps),
      live_(live),
      peak_tokens_per_second_(peak_tokens_per_second) {}

void ProgressDisplay::show(int64_t step, double loss, double tokens_per_second) {
  const Clock::time_point now = Clock::now();
  const bool last = step == last_step_;
  if (step != first_step_ && !last && now - shown_ < (live_ ? 100ms : 10000ms)) return;
  shown_ = now;

  const double seconds = std::chrono::duration<double>(now - started_).count();
  const double left =
      seconds / static_cast<double>(step - first_step_ + 1) * static_cast<double>(last_step_ - step);
  const std::string mfu =
      peak_tokens_per_second_ > 0
          ? fmt::format("  {:.0f}% MFU", 100 * tokens_per_second / peak_tokens_per_second_)
          : "";
  const std::string line = fmt::format("step {}/{}  loss {:.4f}  {} tokens/s  {} {}{}", step, total_steps_,
                                       loss, format_count(std::llround(tokens_per_second)),
                                       format_duration(last ? seconds : left), last ? "in all" : "left", mfu);
  if (!live_ || last) return log_line(line);
  show_live_line(
      fmt::format("[{:.<{}}] {}", std::string(kBarWidth * step / total_steps_, '#'), kBarWidth, line));
}

}  // namespace weft::run
