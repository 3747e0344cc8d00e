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

void expect_cases_to_pass(const std::string& kernel, Gemm gemm) {
  const std::unique_ptr<Gpu> gpu = make_gpu({.gemm = gemm, .pools_memory = false});
  int count = 0;
  for (const KernelCase& each : kernel_cases()) {
    if (each.kernel != kernel) continue;
    ++count;
    EXPECT_EQ(each.run(*gpu), "") << each.name;
  }
  EXPECT_GT(count, 0);
}

class Kernel : public testing::TestWithParam<std::string> {};

TEST_P(Kernel, matches_its_reference) { expect_cases_to_pass(GetParam(), Gemm::weft); }
INSTANTIATE_TEST_SUITE_P(Gpu, Kernel, testing::ValuesIn(kernel_names()),
                         [](const auto& test) { return test.param; });

TEST(Cublas, matmul_matches_its_reference) { expect_cases_to_pass("matmul", Gemm::cublas); }

}  // namespace
}  // namespace weft
