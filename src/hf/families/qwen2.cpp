// Qwen2: Llama with biases on Q, K and V, and perhaps sliding windows in the later layers.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_qwen2(ConfigReader& config) {
  Architecture result = read_llama_like(
      config, {.vocab_size = 151936, .intermediate_size = 22016, .kv_heads = 32, .max_positions = 32768});
  for (model::BlockSpec& block : result.decoder.blocks) block.attention.qkv_bias = true;
  read_sliding_window(config, 4096, result.decoder, config.flag("use_sliding_window", false));
  read_layer_types(config, first_layers(config.integer("max_window_layers", 28)), result.decoder);
  return result;
}

}  // namespace weft::hf
