// Hugging Face's config.json for each model family, with the defaults and arithmetic of `transformers` 5.17.
#pragma once

#include "model/config.hpp"

namespace weft {

class Json;

// Refuses, by name, any setting that changes the arithmetic in a way that weft does not implement.
DecoderConfig read_decoder_config(const Json& config);

// The config.json of an export, whose weights are stored as `dtype`.
Json exported_config(const Json& config, DType dtype);

}  // namespace weft
