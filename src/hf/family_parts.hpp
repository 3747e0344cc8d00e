// The readers that families share.
#pragma once

#include <functional>

#include "hf/config_reader.hpp"
#include "hf/families.hpp"
#include "hf/rope_config.hpp"

namespace weft::hf {

// What `transformers` assumes where config.json is silent.
struct LlamaDefaults {
  int64_t vocab_size = 32000;
  int64_t hidden_size = 4096;
  int64_t intermediate_size = 0;
  int64_t layers = 32;
  int64_t heads = 32;
  int64_t kv_heads = 0;  // 0: one for each query head.
  int64_t head_dim = 0;  // 0: hidden_size / heads.
  int64_t max_positions = 0;
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;  // 0: the family reads its RoPE itself.
  double rotated_share = 0;   // As in `RopeDefaults`.
  bool tied = false;
  int64_t padding_token = -1;
  const char *activation_key = "hidden_act", *activation = "silu";  // With no key, the family sets it.
};

// Pre-norm blocks of RMSNorm, GQA with RoPE, and SwiGLU, with no biases and under Llama's names.
Architecture read_llama_like(ConfigReader& config, const LlamaDefaults& defaults);

Activation read_activation(ConfigReader& config, std::string_view key, std::string_view fallback);
void check_heads(const Json& config, const model::AttentionSpec& attention);

// `attention_bias`, on Q, K, V and the output.
void read_attention_bias(ConfigReader& config, model::DecoderConfig& model);
// `mlp_bias`
void read_mlp_bias(ConfigReader& config, model::DecoderConfig& model);
// An RMSNorm over each head of Q and K.
void add_qk_norms(model::DecoderConfig& model);

// Gives every layer the `sliding_window`, unless that is null or not `enabled`.
void read_sliding_window(ConfigReader& config, int64_t fallback, model::DecoderConfig& model,
                         bool enabled = true);
// `layer_types`, each of which must be full_attention or `other`, as whether it is the first. Without the
// list, `is_full` says.
std::vector<bool> read_full_layers(ConfigReader& config, int layers, std::string_view other,
                                   const std::function<bool(int)>& is_full);
// Takes the window from the full layers.
void read_layer_types(ConfigReader& config, const std::function<bool(int)>& is_full,
                      model::DecoderConfig& model);
inline auto first_layers(int64_t count) {
  return [count](int layer) { return layer < count; };
}
inline auto every_nth_layer(int64_t period) {
  return [period](int layer) { return (layer + 1) % period == 0; };
}

// For a family whose two types of layer have a RoPE each. `fallback` stands in for absent settings, and a
// `rope_scaling` belongs to the full layers. Without a theta of their own they take that of `theta_key`, if
// there is one.
model::RopeConfig read_rope_of(ConfigReader& config, bool is_full, int head_dim, int64_t max_positions,
                               const char* theta_key, double theta, const Json& fallback = {});

// Experts like the first block's MLP, under Qwen's names. Of the keys for their count, `count_key` is the
// family's own.
model::MoESpec read_moe(ConfigReader& config, const model::DecoderConfig& model, std::string_view count_key,
                        int default_count, int default_top_k, const char* top_k_key = "num_experts_per_tok");
// For a family that has no balance loss.
void refuse_aux_loss(ConfigReader& config, model::MoESpec& moe);

// An MLP like `like`, in another module.
model::MlpSpec mlp_in(const std::string& module, const model::MlpSpec& like, int64_t intermediate_size);

// What DeepSeek-V3 and GLM assume of their sigmoid routers and shared experts.
struct SigmoidMoEDefaults {
  int experts = 0;
  int64_t intermediate_size = 0;
  int groups = 1, top_groups = 1;
  double weight_scale = 1;
  int64_t dense_layers = 0;
};
// It also carries the layers for multi-token prediction.
void read_sigmoid_moe(ConfigReader& config, const SigmoidMoEDefaults& defaults, Architecture& architecture);
// A MoE as `transformers` 5 holds it in `module`: gate_up_proj [E, 2I, h] and down_proj [E, h, I].
TensorRules stacked_experts(const model::MoESpec& moe, const std::string& module);

// The same under the experts' own name, without the router.
TensorRules stacked_experts(const model::MoESpec& moe);

// A config that has its language model in `text_config`, beside other towers.
struct Wrapping {
  Architecture (*read_text)(ConfigReader&);
  std::string prefix = "model.language_model.";  // In place of "model."
  std::string head = "lm_head";
  std::vector<std::string> towers;  // The starts of their tensors' names.
};
Architecture read_wrapped(ConfigReader& config, const Wrapping& wrapping);

}  // namespace weft::hf
