// DeepSeek-V3: latent attention, and a sigmoid router over groups of experts, beside a shared one.
#include <cmath>

#include "core/ops/attention.hpp"
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_deepseek_v3(ConfigReader& config) {
  // `transformers` saves the rotated size as head_dim, and never reads it.
  Architecture result = read_llama_like(config, {.vocab_size = 129280,
                                                 .hidden_size = 7168,
                                                 .intermediate_size = 18432,
                                                 .layers = 61,
                                                 .heads = 128,
                                                 .head_dim = 64,
                                                 .max_positions = 4096,
                                                 .rope_theta = 0});
  model::DecoderConfig& model = result.decoder;
  read_attention_bias(config, model);
  model::AttentionSpec attention = model.blocks.front().attention;
  if (attention.kv_heads != attention.heads)
    refuse("{} must equal num_attention_heads in latent attention", config["num_key_value_heads"].where());

  constexpr float kLatentEpsilon = 1e-6F;
  model::LatentSpec& latent = attention.latent.emplace();
  latent.kv = {"self_attn.kv_a_proj_with_mqa",
               {"self_attn.kv_a_layernorm", kLatentEpsilon},
               config.size("kv_lora_rank", 512, kMaxHiddenSize)};
  if (!config.accept("q_lora_rank").has_null("q_lora_rank"))
    latent.query = {"self_attn.q_a_proj",
                    {"self_attn.q_a_layernorm", kLatentEpsilon},
                    config.size("q_lora_rank", 1536, kMaxHiddenSize)};
  latent.rotated_dim = static_cast<int>(config.size("qk_rope_head_dim", 64, kMostHeadDim - 1));
  latent.value_dim = static_cast<int>(config.size("v_head_dim", 128, kMostHeadDim));
  attention.qkv = {latent.query ? "self_attn.q_b_proj" : "self_attn.q_proj", "self_attn.kv_b_proj"};
  attention.head_dim = latent.rotated_dim + static_cast<int>(config.size("qk_nope_head_dim", 128,
                                                                         kMostHeadDim - latent.rotated_dim));

  for (const char* spelling : {"rope_scaling", "rope_parameters"}) config.accept(spelling);
  const Json rope = rope_settings(config.json());
  result.default_rope_theta = 10000;
  model.ropes = {read_rope(config.json(), rope, latent.rotated_dim, model.max_positions,
                           {config.positive("rope_theta", result.default_rope_theta)})};
  model.ropes.front().interleaved = config.flag("rope_interleave", true);
  attention.scale = static_cast<float>(std::pow(yarn_sharpening(rope, "mscale_all_dim"), 2) /
                                       std::sqrt(attention.head_dim));
  for (model::BlockSpec& block : model.blocks) block.attention = attention;

  read_sigmoid_moe(config,
                   {.experts = 256,
                    .intermediate_size = 2048,
                    .groups = 8,
                    .top_groups = 4,
                    .weight_scale = 2.5,
                    .dense_layers = 3},
                   result);
  return result;
}

}  // namespace weft::hf
