// Rotary positions: their settings in config.json, and the table of angles.
#pragma once

#include <vector>

#include "model/config.hpp"

namespace weft {

class Json;

// Reads either spelling: rope_parameters, or rope_theta with rope_scaling.
RotaryConfig read_rotary(const Json& config, int head_dim, int64_t max_positions, double default_theta);

// The config with its rotary settings in both spellings, so that old and new readers agree.
Json with_both_rope_spellings(Json config, double default_theta);

// [positions, head_dim], as the Rotary kernel takes it.
std::vector<float> rotary_table(const RotaryConfig& rotary, int64_t positions);

}  // namespace weft
