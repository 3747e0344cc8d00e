// Queues exchanges, and runs them when a peer waits for them, whatever this rank's host is doing.
#pragma once

#include "nccl/exchange.hpp"

namespace weft::gpusim {

// Needs the simulator's lock.
void submit(std::vector<Call> group);

}  // namespace weft::gpusim
