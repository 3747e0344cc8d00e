// The kernel cases are only worth something if a trial notices each kind of fault.
#include "check/trial.hpp"

#include <gtest/gtest.h>

#include "cpu/cpu_device.hpp"

namespace weft::check {
namespace {

class trial_notices : public testing::Test {
 protected:
  void write(const Tensor& element, float value) { device->upload(&value, element); }
  void expect_one() {
    trial.expect("y", y, [](int64_t, int64_t) { return Estimate(1, 4 * kEpsilon); });
  }

  std::unique_ptr<Device> device = make_cpu_device(1);
  Trial trial{*device, {DType::fp32, Layout::misaligned}};
  Operand x = trial.input(1, 1);
  Operand y = trial.output(1, 1);
};

TEST_F(trial_notices, an_output_that_was_never_written) { EXPECT_THROW(expect_one(), std::runtime_error); }

TEST_F(trial_notices, an_error_just_past_the_bound) {
  write(y, 1 + 4 * kEpsilon);
  expect_one();
  write(y, 1 + 5 * kEpsilon);
  EXPECT_THROW(expect_one(), std::runtime_error);
}

TEST_F(trial_notices, a_write_beside_an_output) {
  write(y, 1);
  expect_one();
  trial.expect_nothing_else_written();
  write(Tensor::borrow(y.data + sizeof(float), DType::fp32, 1, 1), 1);
  expect_one();
  EXPECT_THROW(trial.expect_nothing_else_written(), std::runtime_error);
}

TEST_F(trial_notices, a_changed_input) {
  write(x, 2);
  EXPECT_THROW(trial.expect_nothing_else_written(), std::runtime_error);
}

TEST_F(trial_notices, other_bits_on_a_second_call) {
  float calls = 0;
  EXPECT_THROW(trial.run([&] { write(y, ++calls); }), std::runtime_error);
}

}  // namespace
}  // namespace weft::check
