// The table of RoPE's angles.
#pragma once

#include "model/config.hpp"

namespace weft::model {

// [positions, head_dim], as the `Rope` op takes it.
std::vector<float> rope_table(const RopeConfig& rope, int64_t positions);

}  // namespace weft::model
