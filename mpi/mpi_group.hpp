// The Group for tensors in host memory.
#pragma once

#include <memory>

#include "core/group.hpp"
#include "mpi/engine.hpp"

namespace weft::mpi {

// The group closes the channel when it is destroyed.
std::unique_ptr<Group> make_group(Engine& engine, Channel& channel);

}  // namespace weft::mpi
