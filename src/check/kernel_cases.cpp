#include "check/kernel_cases.hpp"

#include <algorithm>
#include <array>
#include <exception>

#include "check/case_list.hpp"

namespace weft {
namespace check {

void CaseList::insert(const std::string& kernel, const std::string& name, Variants variants,
                      const Body& body) {
  constexpr std::array<const char*, 3> layout_names{"dense", "padded", "misaligned"};
  for (const Variant variant : variants) {
    const auto run = [variant, body](Device& device, Latitude latitude) -> std::string {
      try {
        Trial trial(device, variant, latitude);
        body(trial);
        trial.expect_nothing_else_written();
        return {};
      } catch (const std::exception& error) {
        return error.what();
      }
    };
    const char* layout = layout_names.at(static_cast<size_t>(variant.layout));
    // Beside the kernel's earlier cases, if it has any.
    const auto last = std::find_if(cases_.rbegin(), cases_.rend(),
                                   [&](const KernelCase& each) { return each.kernel == kernel; });
    cases_.insert(last == cases_.rend() ? cases_.end() : last.base(),
                  {kernel, fmt::format("{} ({}, {})", name, name_of(variant.type), layout), run});
  }
}

}  // namespace check

std::vector<KernelCase> kernel_cases() {
  check::CaseList list;
  check::add_memory_cases(list);
  check::add_matmul_cases(list);
  check::add_fp8_cases(list);
  check::add_pointwise_cases(list);
  check::add_norm_cases(list);
  check::add_lookup_cases(list);
  check::add_attention_cases(list);
  check::add_loss_cases(list);
  check::add_expert_cases(list);
  check::add_scoring_cases(list);
  check::add_delta_net_cases(list);
  check::add_fixed_point_cases(list);
  check::add_optimizer_cases(list);
  return list.cases();
}

}  // namespace weft
