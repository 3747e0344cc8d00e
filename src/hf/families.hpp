// Hugging Face's config.json for each model family, with the defaults and arithmetic of `transformers` 5.17.
#pragma once

#include "base/json.hpp"
#include "model/config.hpp"

namespace weft::hf {

// Refuses, by name, any setting that changes the arithmetic in a way that weft does not implement.
model::DecoderConfig read_decoder_config(const Json& config);

// The keys that a config of this one's family may hold, beyond those that only `transformers` reads.
std::vector<std::string> config_keys(const Json& config);
// 0 for a family with learned positions.
double default_rope_theta(const Json& config);

// In words. Two models with the same description have the same tensors.
std::string describe_shape(const model::DecoderConfig& model);

// The config.json of an export, whose weights are stored as `dtype`.
Json exported_config(const Json& config, DType dtype);

}  // namespace weft::hf
