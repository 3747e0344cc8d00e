// Llama 1 to 3, with biases if the config asks for them.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_llama(ConfigReader& config) {
  Architecture result = read_llama_like(config, {.intermediate_size = 11008, .max_positions = 2048});
  read_attention_bias(config, result.decoder);
  read_mlp_bias(config, result.decoder);
  return result;
}

}  // namespace weft::hf
