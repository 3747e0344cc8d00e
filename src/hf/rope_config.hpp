// The settings of RoPE in config.json.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "model/config.hpp"

namespace weft::hf {

// Reads either spelling: rope_parameters, or rope_theta with rope_scaling.
model::RopeConfig read_rope(const Json& config, int head_dim, int64_t max_positions, double default_theta);

// The config with its RoPE settings in both spellings, so that old and new readers agree.
Json with_both_rope_spellings(Json config, double default_theta);

// The keys of rope_parameters that act in a RoPE type. None for a type that weft lacks.
std::vector<std::string> rope_keys(std::string_view type);

}  // namespace weft::hf
