// The one list of kernel cases. Every Device answers to it, in the tests and on a user's machine.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/device.hpp"

namespace weft {

struct KernelCase {
  std::string kernel;  // The method of Device under test.
  std::string name;
  // Empty if the device is right; else what was wrong, where and by how much.
  std::function<std::string(Device&)> run;
};

// The cases of one kernel are adjacent.
std::vector<KernelCase> kernel_cases();

}  // namespace weft
