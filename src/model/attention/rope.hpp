// The table of RoPE's angles.
#pragma once

#include "core/device.hpp"
#include "model/config.hpp"

namespace weft::model {

// fp32 [positions, rotated features], as the `Rope` op takes it.
Tensor rope_table(Device& device, const RopeConfig& rope, int64_t positions, bool fills = true);

}  // namespace weft::model
