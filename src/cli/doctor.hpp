// The checks of `weft doctor`.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "core/group.hpp"

namespace weft::cli {

struct Check {
  std::string name;
  std::string scope;  // What a pass has shown.
  // Empty if all is well on this rank; else what was wrong.
  std::function<std::string()> run;
};

// For a group of two or more. Every member runs them all, in order.
std::vector<Check> collective_checks(Device& device, Group& group);

}  // namespace weft::cli
