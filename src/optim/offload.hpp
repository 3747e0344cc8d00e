// Updates of masters and optimiser state that lie in host memory.
#pragma once

#include "core/device.hpp"

namespace weft::optim {

// The call's masters and moments are the host's, and its other tensors the device's. Here `rounded` may be
// fp32. The host updates one chunk while the next one's gradient comes down and the last one's weights go up.
void adamw_on_host(Device& device, Device& host, const AdamW& call);

}  // namespace weft::optim
