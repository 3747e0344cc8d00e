// The settings of RoPE in config.json.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "model/config.hpp"

namespace weft::hf {

struct RopeDefaults {
  double theta = 10000;
  double rotated_share = 0;  // The `partial_rotary_factor`, or 0 in a family that has none.
};

// In either spelling: rope_parameters, or rope_scaling, which goes with a rope_theta at the top.
Json rope_settings(const Json& config);

// `settings` are the config's, or those of one type of layer. `defaults` are for what they leave out.
model::RopeConfig read_rope(const Json& config, const Json& settings, int head_dim, int64_t max_positions,
                            const RopeDefaults& defaults);

// What YaRN multiplies by, where the settings have such a factor under `key`. Otherwise 1.
double yarn_sharpening(const Json& settings, std::string_view key);

// The config with its RoPE settings in both spellings, so that old and new readers agree.
Json with_both_rope_spellings(Json config, double default_theta);

// The keys of rope_parameters that act in a RoPE type. None for a type that weft lacks.
std::vector<std::string> rope_keys(std::string_view type);

}  // namespace weft::hf
