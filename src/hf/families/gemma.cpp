// Gemma 2, with soft caps, and Gemma 3, with norms on Q and K and a RoPE for each type of layer.
#include "hf/families/gemma.hpp"

#include <cmath>

namespace weft::hf {
namespace {

void read_gemma_scale(ConfigReader& config, model::DecoderConfig& model) {
  for (model::BlockSpec& block : model.blocks)
    block.attention.scale = static_cast<float>(1 / std::sqrt(config.positive("query_pre_attn_scalar", 256)));
}

}  // namespace

Architecture read_gemma_like(ConfigReader& config, LlamaDefaults defaults, float gain_offset) {
  if (const Json both_ways = config.json()["use_bidirectional_attention"];
      both_ways == Json(true) || both_ways == Json("all"))
    refuse("{}: weft's attention is always causal", both_ways.where());
  defaults.hidden_size = 2304;
  defaults.intermediate_size = 9216;
  defaults.heads = 8;
  defaults.kv_heads = 4;
  defaults.head_dim = 256;
  defaults.tied = true;
  defaults.padding_token = 0;
  defaults.activation_key = "hidden_activation";
  defaults.activation = "gelu_pytorch_tanh";
  Architecture result = read_llama_like(config, defaults);
  model::DecoderConfig& model = result.decoder;
  read_attention_bias(config, model);
  model.embedding_scale = std::sqrt(static_cast<float>(model.hidden_size));
  model.final_norm.gain_offset = gain_offset;
  const auto norm = [&](const char* name) {
    return model::NormSpec{.name = name, .epsilon = model.final_norm.epsilon, .gain_offset = gain_offset};
  };
  for (model::BlockSpec& block : model.blocks) {
    block.before_attention = norm("input_layernorm");
    block.after_attention = norm("post_attention_layernorm");
    block.before_mlp = norm("pre_feedforward_layernorm");
    block.after_mlp = norm("post_feedforward_layernorm");
  }
  return result;
}

float read_soft_cap(ConfigReader& config, std::string_view key, double fallback) {
  if (config.accept(key).has_null(key) || (fallback == 0 && !config.json().has(key))) return 0;
  return static_cast<float>(config.positive(key, fallback));
}

Architecture read_gemma2(ConfigReader& config) {
  Architecture result =
      read_gemma_like(config, {.vocab_size = 256000, .layers = 26, .max_positions = 8192}, 1);
  model::DecoderConfig& model = result.decoder;
  read_gemma_scale(config, model);
  read_sliding_window(config, 4096, model);
  read_layer_types(config, every_nth_layer(2), model);
  model.logit_cap = read_soft_cap(config, "final_logit_softcapping", 30);
  for (model::BlockSpec& block : model.blocks)
    block.attention.soft_cap = read_soft_cap(config, "attn_logit_softcapping", 50);
  return result;
}

Architecture read_gemma3_text(ConfigReader& config) {
  Architecture result = read_gemma_like(
      config, {.vocab_size = 262208, .layers = 26, .max_positions = 131072, .rope_theta = 0}, 1);
  model::DecoderConfig& model = result.decoder;
  read_gemma_scale(config, model);
  add_qk_norms(model);
  const auto is_full = every_nth_layer(config.size("sliding_window_pattern", 6, kMaxLayers));
  const std::vector<bool> full = read_full_layers(config, model.layers(), "sliding_attention", is_full);
  read_sliding_window(config, 4096, model);
  read_layer_types(config, is_full, model);
  const int head_dim = model.blocks.front().attention.head_dim;
  model.ropes = {read_rope_of(config, false, head_dim, model.max_positions, "rope_local_base_freq", 1e4),
                 read_rope_of(config, true, head_dim, model.max_positions, "rope_theta", 1e6)};
  for (int i = 0; i < model.layers(); ++i) model.blocks[i].attention.rope = full[i] ? 1 : 0;
  model.logit_cap = read_soft_cap(config, "final_logit_softcapping", 0);
  if (config.json().has("attn_logit_softcapping"))
    result.notes.emplace_back("attn_logit_softcapping is not applied, as in transformers");
  return result;
}

Architecture read_gemma3(ConfigReader& config) {
  Architecture result = read_wrapped(config, {.read_text = read_gemma3_text,
                                              .prefix = "language_model.model.",
                                              .head = "language_model.lm_head",
                                              .towers = {"vision_tower.", "multi_modal_projector."}});
  if (std::exchange(result.decoder.logit_cap, 0) > 0)
    result.notes.emplace_back("final_logit_softcapping is not applied, as in transformers");
  result.tensors.other_prefixes =
      result.decoder.names.loaded_prefixes = {{"language_model.model.", "model.language_model."},
                                              {"language_model.lm_head.", "lm_head."},
                                              {"vision_tower.", "model.vision_tower."},
                                              {"multi_modal_projector.", "model.multi_modal_projector."}};
  return result;
}

}  // namespace weft::hf
