// SmolLM3: Llama, with no RoPE in some layers.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_smollm3(ConfigReader& config) {
  Architecture result = read_llama_like(config, {.vocab_size = 128256,
                                                 .hidden_size = 2048,
                                                 .intermediate_size = 11008,
                                                 .layers = 36,
                                                 .heads = 16,
                                                 .kv_heads = 4,
                                                 .max_positions = 32768,
                                                 .rope_theta = 2e6,
                                                 .tied = true,
                                                 .padding_token = 128004});
  model::DecoderConfig& model = result.decoder;
  read_attention_bias(config, model);
  read_mlp_bias(config, model);
  const auto is_periodic = every_nth_layer(config.size("no_rope_layer_interval", 4, kMaxLayers));
  const Json list = config["no_rope_layers"];
  const std::vector<Json> rotates = list.items();
  if (!list.is_null() && std::ssize(rotates) < model.layers())
    refuse("{} has {} entries for {} layers", list.where(), rotates.size(), model.layers());
  for (int i = 0; i < model.layers(); ++i) {
    // Despite the list's name, it is a 0 that means no RoPE.
    if (list.is_null() ? is_periodic(i) : rotates[i].as_int() == 0) model.blocks[i].attention.rope.reset();
  }
  read_sliding_window(config, 0, model, config.flag("use_sliding_window", false));
  read_layer_types(config, [&](int layer) { return model.blocks[layer].attention.rope.has_value(); }, model);
  return result;
}

}  // namespace weft::hf
