// The list of kernel cases on the first GPU, real or simulated: one test for each kernel.
#include <gtest/gtest.h>

#include "check/kernel_cases.hpp"
#include "cuda/gpu.hpp"

namespace weft {
namespace {

std::vector<std::string> kernel_names() {
  std::vector<std::string> names;
  for (const KernelCase& each : kernel_cases()) {
    if (names.empty() || names.back() != each.kernel) names.push_back(each.kernel);
  }
  return names;
}

void expect_cases_to_pass(const std::string& kernel, GpuOptions options) {
  options.pools_memory = false;
  const std::unique_ptr<Gpu> gpu = make_gpu(options);
  int count = 0;
  for (const KernelCase& each : kernel_cases()) {
    if (each.kernel != kernel) continue;
    ++count;
    EXPECT_EQ(each.run(*gpu, {.rounds_product = options.gemm == Gemm::cublas}), "") << each.name;
  }
  EXPECT_GT(count, 0);
}

const auto kKernelName = [](const auto& test) { return test.param; };

class Kernel : public testing::TestWithParam<std::string> {};

TEST_P(Kernel, matches_its_reference) { expect_cases_to_pass(GetParam(), {.gemm = Gemm::weft}); }
INSTANTIATE_TEST_SUITE_P(Gpu, Kernel, testing::ValuesIn(kernel_names()), kKernelName);

TEST(Cublas, matmul_matches_its_reference) { expect_cases_to_pass("matmul", {.gemm = Gemm::cublas}); }
TEST(Cublas, matmul_group_matches_its_reference) {
  expect_cases_to_pass("matmul_group", {.gemm = Gemm::cublas});
}
TEST(Cublas, scaled_matmul_matches_its_reference) {
  expect_cases_to_pass("scaled_matmul", {.gemm = Gemm::cublas});
}

// A real card has a multiprocessor for every tile of these small cases, and on Hopper never reaches the older
// kernels with the calls that its own take. The simulator does both without this help.
class RealCard : public testing::TestWithParam<std::string> {};

TEST_P(RealCard, matches_on_four_multiprocessors) {
  expect_cases_to_pass(GetParam(), {.gemm = Gemm::weft, .multiprocessors = 4});
}
TEST_P(RealCard, matches_without_hoppers_kernels) {
  expect_cases_to_pass(GetParam(),
                       {.gemm = Gemm::weft, .without = {kHopperKernels.begin(), kHopperKernels.end()}});
}
INSTANTIATE_TEST_SUITE_P(Gpu, RealCard,
                         testing::Values("matmul", "matmul_group", "scaled_matmul", "attention",
                                         "attention_backward", "cross_entropy"),
                         kKernelName);

}  // namespace
}  // namespace weft
