// GLM-4.5: Llama's attention with partial RoPE, and DeepSeek's experts.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_glm4_moe(ConfigReader& config) {
  Architecture result = read_llama_like(config, {.vocab_size = 151552,
                                                 .intermediate_size = 10944,
                                                 .layers = 46,
                                                 .heads = 96,
                                                 .kv_heads = 8,
                                                 .max_positions = 131072,
                                                 .norm_epsilon = 1e-5,
                                                 .rotated_share = 0.5});
  for (model::BlockSpec& block : result.decoder.blocks)
    block.attention.qkv_bias = config.flag("attention_bias", false);
  if (config.flag("use_qk_norm", false)) add_qk_norms(result.decoder);
  read_sigmoid_moe(config, {.experts = 128, .intermediate_size = 1408, .dense_layers = 1}, result);
  return result;
}

}  // namespace weft::hf
