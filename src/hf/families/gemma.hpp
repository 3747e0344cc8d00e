// What all the Gemmas share.
#pragma once

#include "hf/family_parts.hpp"

namespace weft::hf {

// Four norms in a block, each with that `gain_offset`, GeGLU, a scaled embedding, and a tied head.
Architecture read_gemma_like(ConfigReader& config, LlamaDefaults defaults, float gain_offset);

// 0 if it is null.
float read_soft_cap(ConfigReader& config, std::string_view key, double fallback);

}  // namespace weft::hf
