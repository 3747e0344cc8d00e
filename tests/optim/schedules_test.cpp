#include "optim/schedules.hpp"

#include <gtest/gtest.h>

#include <map>

namespace weft::optim {
namespace {

void expect_rates(const ScheduleConfig& schedule, int64_t total, const std::map<int64_t, double>& rates) {
  for (const auto& [step, rate] : rates) {
    EXPECT_NEAR(learning_rate(schedule, 1e-4, step, total), rate, 5e-6 * rate)
        << "step " << step;  // Six digits.
  }
}

TEST(Schedules, cosine_gives_the_worked_values) {
  expect_rates({.warmup_steps = 1, .min_lr = 1e-5}, 100,
               {{1, 1e-4}, {2, 1e-4}, {3, 9.99773e-5}, {51, 5.57140e-5}, {100, 1.00227e-5}});
  expect_rates({.warmup_steps = 4, .init_steps = 2, .min_lr = 1e-5}, 20,
               {{2, 0}, {3, 2.5e-5}, {6, 1e-4}, {7, 1e-4}, {8, 9.88718e-5}, {20, 1.11282e-5}});
}

TEST(Schedules, linear_wsd_and_constant_have_their_shapes) {
  expect_rates({.decay = Decay::linear, .warmup_steps = 2}, 12,
               {{1, 5e-5}, {3, 1e-4}, {8, 5e-5}, {12, 1e-5}});
  expect_rates({.decay = Decay::wsd, .warmup_steps = 2, .decay_steps = 4}, 20,
               {{2, 1e-4}, {16, 1e-4}, {17, 1e-4}, {19, 5e-5}, {20, 2.5e-5}});
  expect_rates({.decay = Decay::constant, .warmup_steps = 2}, 20, {{1, 5e-5}, {20, 1e-4}});
}

TEST(Schedules, beta2_gives_the_worked_values) {
  const OptimizerConfig rising{.beta2 = 0.95, .beta2_c = 0.8};
  EXPECT_EQ(beta2_at(rising, 42), 0.95);
  EXPECT_NEAR(beta2_at(rising, 43), 0.950657, 1e-6);
  EXPECT_NEAR(beta2_at(rising, 100), 0.974881, 1e-6);
  EXPECT_NEAR(beta2_at(rising, 1000), 0.996019, 1e-6);
  EXPECT_EQ(beta2_at({.beta2 = 0.95}, 1000), 0.95);
}

}  // namespace
}  // namespace weft::optim
