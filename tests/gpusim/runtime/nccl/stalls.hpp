// Tells a deadlock or a dead peer from a peer that is only slow.
#pragma once

#include "nccl/exchange.hpp"

namespace weft::gpusim {

using Exchanges = std::vector<std::shared_ptr<Exchange>>;

// Call it several times a second. It publishes this process's notice, gives communicators that have lost a
// peer their asynchronous error, and faults if the host waits for something that cannot come.
void inspect_stalls(const Exchanges& queued);

}  // namespace weft::gpusim
