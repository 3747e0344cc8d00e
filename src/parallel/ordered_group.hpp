// A group whose all-reduce of floats adds in the order of the ranks, whatever the library below would do.
#pragma once

#include "core/device.hpp"
#include "core/group.hpp"

namespace weft::parallel {

// For activations. Its reduce-scatter, and its sums of other types, are those of `inner`.
std::unique_ptr<Group> with_ordered_sums(Device& device, std::unique_ptr<Group> inner);

}  // namespace weft::parallel
