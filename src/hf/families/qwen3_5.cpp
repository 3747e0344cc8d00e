// Qwen3.5: gated delta nets, with gated attention in every fourth layer, and perhaps experts beside a gated
// shared one.
#include "core/ops/attention.hpp"
#include "core/ops/delta_net.hpp"
#include "hf/family_parts.hpp"

namespace weft::hf {
namespace {

model::DeltaNetSpec read_delta_net(ConfigReader& config, float epsilon) {
  const auto size = [&](const char* key, int64_t fallback, int64_t limit) {
    return static_cast<int>(config.size(key, fallback, limit));
  };
  constexpr int64_t kMostTaps = 64;
  model::DeltaNetSpec net{.name = "linear_attn",
                          .key_heads = size("linear_num_key_heads", 16, kMaxHeads),
                          .value_heads = size("linear_num_value_heads", 32, kMaxHeads),
                          .key_dim = size("linear_key_head_dim", 128, kMostDeltaKeyDim),
                          .value_dim = size("linear_value_head_dim", 128, kMostHeadDim),
                          .conv_taps = size("linear_conv_kernel_dim", 4, kMostTaps),
                          .norm_epsilon = epsilon};
  if (net.value_heads % net.key_heads != 0)
    refuse("{} is {}, which does not divide the {} value heads", config["linear_num_key_heads"].where(),
           net.key_heads, net.value_heads);
  return net;
}

Architecture read_qwen3_5_like(ConfigReader& config, LlamaDefaults defaults) {
  defaults.vocab_size = 248320;
  defaults.intermediate_size = 12288;
  defaults.heads = 16;
  defaults.head_dim = 256;
  defaults.max_positions = 32768;
  defaults.rotated_share = 0.25;
  Architecture result = read_llama_like(config, defaults);
  model::DecoderConfig& model = result.decoder;
  if (!config.json().get_bool("attn_output_gate", true))
    refuse("{} = false is not implemented", config["attn_output_gate"].where());
  if (config.json()["mlp_only_layers"].size() > 0)
    refuse("{} is not implemented", config["mlp_only_layers"].where());
  if (model.blocks.front().one_mlp().activation != Activation::silu)
    refuse("{} is not implemented; a delta net has silu", config["hidden_act"].where());
  model.final_norm.gain_offset = 1;
  read_attention_bias(config, model);
  add_qk_norms(model);
  const model::DeltaNetSpec net = read_delta_net(config, model.final_norm.epsilon);
  const std::vector<bool> full =
      read_full_layers(config, model.layers(), "linear_attention",
                       every_nth_layer(config.size("full_attention_interval", 4, kMaxLayers)));
  for (int i = 0; i < model.layers(); ++i) {
    model::BlockSpec& block = model.blocks[i];
    block.before_attention.value().gain_offset = block.before_mlp.value().gain_offset = 1;
    block.attention.output_gate = true;
    if (!full[i]) block.delta_net = net;
  }
  result.tensors.forms = {{".linear_attn.conv1d.weight", StoredForm::Kind::depthwise}};
  result.tensors.other_prefixes = {{"model.", "model.language_model."}};
  result.tensors.carried = {"mtp."};
  result.tensors.in_fp32 = {".A_log"};
  return result;
}

}  // namespace

Architecture read_qwen3_5_text(ConfigReader& config) { return read_qwen3_5_like(config, {.kv_heads = 4}); }

Architecture read_qwen3_5_moe_text(ConfigReader& config) {
  Architecture result = read_qwen3_5_like(config, {.hidden_size = 2048, .layers = 40, .kv_heads = 2});
  model::MoESpec moe = read_moe(config, result.decoder, "num_experts", 256, 8);
  moe.expert.intermediate_size = config.size("moe_intermediate_size", 512, kMaxHiddenSize);
  moe.shared = {mlp_in("mlp.shared_expert", moe.expert,
                       config.size("shared_expert_intermediate_size", 512, kMaxHiddenSize)),
                "mlp.shared_expert_gate"};
  for (model::BlockSpec& block : result.decoder.blocks) block.mlp = moe;
  result.tensors.exported = stacked_experts(moe);
  return result;
}

Architecture read_qwen3_5(ConfigReader& config) {
  return read_wrapped(config, {.read_text = read_qwen3_5_text, .towers = {"model.visual."}});
}

Architecture read_qwen3_5_moe(ConfigReader& config) {
  return read_wrapped(config, {.read_text = read_qwen3_5_moe_text, .towers = {"model.visual."}});
}

}  // namespace weft::hf
