// Granite: Llama with four multipliers.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_granite(ConfigReader& config) {
  Architecture result = read_llama_like(config, {.intermediate_size = 11008, .max_positions = 2048});
  model::DecoderConfig& model = result.decoder;
  read_attention_bias(config, model);
  read_mlp_bias(config, model);
  model.embedding_scale = static_cast<float>(config.positive("embedding_multiplier", 1));
  model.logit_scale = static_cast<float>(1 / config.positive("logits_scaling", 1));
  for (model::BlockSpec& block : model.blocks) {
    block.attention.scale = static_cast<float>(config.positive("attention_multiplier", 1));
    block.branch_scale = static_cast<float>(config.positive("residual_multiplier", 1));
  }
  return result;
}

}  // namespace weft::hf
