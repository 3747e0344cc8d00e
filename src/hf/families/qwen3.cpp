// Qwen3: Llama with norms on Q and K, and Qwen2's sliding windows.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_qwen3(ConfigReader& config) {
  Architecture result = read_llama_like(config, {.vocab_size = 151936,
                                                 .intermediate_size = 22016,
                                                 .kv_heads = 32,
                                                 .head_dim = 128,
                                                 .max_positions = 32768});
  read_attention_bias(config, result.decoder);
  add_qk_norms(result.decoder);
  read_sliding_window(config, 4096, result.decoder, config.flag("use_sliding_window", false));
  read_layer_types(config, first_layers(config.integer("max_window_layers", 28)), result.decoder);
  return result;
}

}  // namespace weft::hf
