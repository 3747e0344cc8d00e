// Llama 1 to 3, with biases if the config asks for them.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_llama(ConfigReader& config) {
  Architecture result = read_llama_like(config, {.intermediate_size = 11008, .max_positions = 2048});
  read_attention_bias(config, result.decoder);
  for (model::BlockSpec& block : result.decoder.blocks)
    std::get<model::MlpSpec>(block.mlp).bias = config.flag("mlp_bias", false);
  return result;
}

}  // namespace weft::hf
