#include "parallel/exact_sum.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace weft::parallel {
namespace {

double exact_sum_of(const std::vector<double>& terms) {
  std::array<double, kExactSumDigits> digits{};
  for (const double term : terms) add_to_exact_sum(digits, term);
  return value_of_exact_sum(digits);
}

TEST(ExactSum, no_order_changes_a_bit_and_what_cancels_leaves_the_rest) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed,cert-msc32-c,cert-msc51-cpp)
  for (const double rest : {0.1, -0.1, 0x1p150}) {
    std::vector<double> terms{rest};
    for (int i = 0; i < 500; ++i) {
      terms.push_back(std::ldexp(std::normal_distribution()(random), i % 200 - 100));
      terms.push_back(-terms.back());
    }
    for (int round = 0; round < 5; ++round) {
      std::ranges::shuffle(terms, random);
      EXPECT_EQ(exact_sum_of(terms), rest);
    }
  }
}

TEST(ExactSum, a_term_that_is_not_finite_shows) {
  EXPECT_TRUE(std::isnan(exact_sum_of({1, INFINITY, 2})));
  EXPECT_TRUE(std::isnan(exact_sum_of({1, NAN, 2})));
}

}  // namespace
}  // namespace weft::parallel
