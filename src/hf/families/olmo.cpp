// OLMo 2: norms after the branches instead of before them, and over all heads of Q and K at once. OLMo 3 adds
// sliding windows.
#include "hf/family_parts.hpp"

namespace weft::hf {
namespace {

Architecture read_olmo(ConfigReader& config, double rope_theta) {
  Architecture result = read_llama_like(config, {.vocab_size = 50304,
                                                 .intermediate_size = 11008,
                                                 .max_positions = 2048,
                                                 .norm_epsilon = 1e-5,
                                                 .rope_theta = rope_theta,
                                                 .padding_token = 1});
  model::DecoderConfig& model = result.decoder;
  read_attention_bias(config, model);
  add_qk_norms(model);
  for (model::BlockSpec& block : model.blocks) {
    block.attention.norms_span_heads = true;
    block.before_attention = block.before_mlp = std::nullopt;
    block.after_attention = {"post_attention_layernorm", model.final_norm.epsilon};
    block.after_mlp = {"post_feedforward_layernorm", model.final_norm.epsilon};
  }
  return result;
}

}  // namespace

Architecture read_olmo2(ConfigReader& config) { return read_olmo(config, 10000); }

Architecture read_olmo3(ConfigReader& config) {
  constexpr double kTheta = 500000;
  Architecture result = read_olmo(config, 0);
  model::DecoderConfig& model = result.decoder;
  read_sliding_window(config, 4096, model);
  const std::vector<bool> full =
      read_full_layers(config, model.layers(), "sliding_attention", every_nth_layer(4));
  read_layer_types(config, every_nth_layer(4), model);
  const int head_dim = model.blocks.front().attention.head_dim;
  model.ropes = {read_rope_of(config, false, head_dim, model.max_positions, nullptr, kTheta),
                 read_rope_of(config, true, head_dim, model.max_positions, "rope_theta", kTheta)};
  for (int i = 0; i < model.layers(); ++i) model.blocks[i].attention.rope = full[i] ? 1 : 0;
  return result;
}

}  // namespace weft::hf
