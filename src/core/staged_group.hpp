// A Group for a device whose memory the transport cannot reach. It serves ranks that share a GPU, which NCCL
// refuses. Collectives are over when the call returns; transfers do overlap.
#pragma once

#include <memory>

#include "core/device.hpp"
#include "core/group.hpp"

namespace weft::inline core {

std::unique_ptr<Group> stage_through_host(Device& device, std::unique_ptr<Group> on_host);

}  // namespace weft::inline core
