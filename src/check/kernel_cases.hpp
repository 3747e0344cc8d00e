// The one list of kernel cases. Every Device answers to it, in the tests and on a user's machine.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/device.hpp"

namespace weft {

// What a device may do beyond the rules of core/ops/ops.hpp.
struct Latitude {
  // As cuBLASLt does: a 16-bit GEMM rounds its product before it adds a bias or an addend.
  bool rounds_product = false;
};

struct KernelCase {
  std::string kernel;  // As `weft doctor --kernel` spells the method of Device under test.
  std::string name;
  std::function<std::string(Device&, Latitude)> body;

  // Empty if the device is right; else what was wrong, where and by how much.
  std::string run(Device& device, Latitude latitude = {}) const { return body(device, latitude); }
};

// The cases of one kernel are adjacent.
std::vector<KernelCase> kernel_cases();

}  // namespace weft
