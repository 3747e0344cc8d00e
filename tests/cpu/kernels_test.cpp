// The list of kernel cases, on every instruction set that this CPU has.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "check/kernel_cases.hpp"
#include "cpu/cpu_device.hpp"

namespace weft {
namespace {

void expect_every_case_to_pass(int threads) {
  const std::vector<KernelCase> cases = kernel_cases();
  ASSERT_FALSE(cases.empty());
  ASSERT_FALSE(cpu_instruction_sets().empty());
  for (const auto& instruction_set : cpu_instruction_sets()) {
    const auto device = make_cpu_device(threads, instruction_set);
    // A bf16 unit changes only the products, and its set is also tried without it.
    const bool has_unit = instruction_set.find('+') != std::string::npos;
    for (const KernelCase& each : cases) {
      if (has_unit && !each.kernel.starts_with("matmul")) continue;
      const std::string fault = each.run(*device);
      EXPECT_TRUE(fault.empty()) << device->description() << ": " << each.kernel << ": " << each.name << ": "
                                 << fault;
    }
  }
}

TEST(kernel_cases, cover_every_op) {
  const std::map<std::string, std::string> released_names{{"bias_dropout_add", "combine"},
                                                          {"rope", "rotary"},
                                                          {"unpermute", "mix_rows"},
                                                          {"unpermute_backward", "mix_rows_backward"}};
  const std::vector<KernelCase> cases = kernel_cases();
#define WEFT_NAME(Op, name) #name,
  for (const std::string op : {WEFT_OPS(WEFT_NAME)}) {
    const std::string kernel = released_names.contains(op) ? released_names.at(op) : op;
    EXPECT_GT(std::ranges::count(cases, kernel, &KernelCase::kernel), 0) << op << " has no case in src/check";
  }
#undef WEFT_NAME
}

TEST(cpu_kernels, match_the_references_on_one_thread) { expect_every_case_to_pass(1); }
TEST(cpu_kernels, match_the_references_on_three_threads) { expect_every_case_to_pass(3); }

}  // namespace
}  // namespace weft
