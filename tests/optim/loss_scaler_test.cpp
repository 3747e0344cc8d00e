#include "optim/loss_scaler.hpp"

#include <gtest/gtest.h>

namespace weft::optim {
namespace {

TEST(LossScaler, gives_the_worked_values) {
  const LossScaleConfig rules{
      .init = 65536, .growth = 2, .backoff = 0.5, .interval = 3, .hysteresis = 2, .min = 1, .max = 1e9};
  LossScaler scaler{rules.init};
  std::vector<double> scales;
  for (const char attempt : std::string("XXXoooXoX")) {
    scaler.record(rules, attempt == 'X');
    scales.push_back(scaler.scale);
  }
  EXPECT_EQ(scales, (std::vector<double>{65536, 32768, 16384, 16384, 16384, 32768, 32768, 32768, 16384}));
}

TEST(LossScaler, stays_within_its_limits) {
  const LossScaleConfig pinned{
      .init = 1, .growth = 1.1, .backoff = 0.9, .interval = 1, .hysteresis = 1, .min = 1, .max = 1};
  LossScaler scaler;
  for (const bool overflowed : {false, true}) {
    scaler.record(pinned, overflowed);
    EXPECT_EQ(scaler.scale, 1);
  }
}

}  // namespace
}  // namespace weft::optim
