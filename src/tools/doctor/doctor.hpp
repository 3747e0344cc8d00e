// What a machine has, and whether each part of it computes the right values.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "check/kernel_cases.hpp"
#include "cuda/gpu.hpp"
#include "engine/machine.hpp"

namespace weft::tools {

using Cases = std::vector<KernelCase>;  // Of one kernel.

// With `quick`, only a few cases of each kernel.
std::vector<Cases> choose_cases(const std::optional<std::string>& only_kernel, bool quick);

// All ranks call these two, and rank 0 prints. The first opens no device, so it answers even where that
// fails.
void describe_machine(job::Job& job, const std::string& version);
// Returns the exit status. `gpu` is the machine's device, or null on the CPU.
int check_machine(const engine::Machine& machine, const Gpu* gpu, const std::string& transport,
                  const std::vector<Cases>& kernels);

struct Check {
  std::string name;
  std::string scope;  // What a pass has shown.
  // Empty if all is well on this rank; else what was wrong.
  std::function<std::string()> run;
};

// For a group of two or more. Every member runs them all, in order.
std::vector<Check> collective_checks(Device& device, Group& group);

}  // namespace weft::tools
