#include "optim/schedules.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace weft::optim {

double learning_rate(const ScheduleConfig& schedule, double peak, int64_t step, int64_t total_steps) {
  const auto ratio = [](int64_t done, int64_t span) {
    return static_cast<double>(done) / static_cast<double>(span);
  };
  if (step <= schedule.init_steps) return 0;
  const int64_t warm = schedule.init_steps + schedule.warmup_steps;
  if (step <= warm) return peak * ratio(step - schedule.init_steps, schedule.warmup_steps);

  const int64_t level =
      schedule.decay == Decay::wsd ? std::max(warm, total_steps - schedule.decay_steps) : warm;
  if (schedule.decay == Decay::constant || step <= level) return peak;
  const double fallen = ratio(step - 1 - level, total_steps - level);
  const double height =
      schedule.decay == Decay::cosine ? (1 + std::cos(std::numbers::pi * fallen)) / 2 : 1 - fallen;
  return schedule.min_lr + (peak - schedule.min_lr) * height;
}

double beta2_at(const OptimizerConfig& optimizer, int64_t update) {
  return std::max(optimizer.beta2, 1 - std::pow(static_cast<double>(update), -optimizer.beta2_c));
}

}  // namespace weft::optim
