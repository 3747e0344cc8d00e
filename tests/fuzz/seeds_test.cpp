// Runs each fuzz target without a fuzzing engine, so that every build and compiler does.
#include <gtest/gtest.h>

#include <random>

#include "target.hpp"

namespace weft::fuzz {
namespace {

constexpr int kDamagedInputs = 100;

// One file is cut short, or has one byte replaced or one bit flipped.
Input damaged(Input input, std::mt19937& random) {
  std::string& bytes = std::next(input.begin(), static_cast<ptrdiff_t>(random() % input.size()))->second;
  if (bytes.empty()) return input;
  const size_t at = random() % bytes.size();
  const auto kind = random() % 4;
  if (kind == 0) {
    bytes.resize(at);
  } else {
    bytes[at] = static_cast<char>(kind == 1 ? random() : bytes[at] ^ (1U << (random() % 7)));
  }
  return input;
}

class FuzzTarget : public testing::TestWithParam<size_t> {
 protected:
  const Target& target_ = all_targets()[GetParam()];
};

TEST_P(FuzzTarget, accepts_its_seeds) {
  for (const Input& seed : target_.seeds) EXPECT_EQ(refusal_of(target_, seed), std::nullopt);
}

TEST_P(FuzzTarget, accepts_or_refuses_damaged_seeds) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a failure must repeat.
  for (int i = 0; i < kDamagedInputs; ++i) {
    const Input input = damaged(target_.seeds[i % target_.seeds.size()], random);
    ASSERT_NO_THROW(refusal_of(target_, input)) << testing::PrintToString(input);
  }
}

INSTANTIATE_TEST_SUITE_P(All, FuzzTarget, testing::Range(size_t{0}, all_targets().size()),
                         [](const auto& tested) { return all_targets()[tested.param].name; });

}  // namespace
}  // namespace weft::fuzz
