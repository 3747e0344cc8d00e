// The readers that families share.
#pragma once

#include "hf/config_reader.hpp"
#include "hf/families.hpp"

namespace weft::hf {

// What `transformers` assumes where config.json is silent.
struct LlamaDefaults {
  int64_t vocab_size = 32000;
  int64_t hidden_size = 4096;
  int64_t intermediate_size = 0;
  int64_t layers = 32;
  int64_t kv_heads = 0;  // 0: one for each query head.
  int64_t head_dim = 0;  // 0: hidden_size / heads.
  int64_t max_positions = 0;
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
};

// Pre-norm blocks of RMSNorm, GQA with RoPE, and SwiGLU, with no biases and under Llama's names.
Architecture read_llama_like(ConfigReader& config, const LlamaDefaults& defaults);

Activation read_activation(ConfigReader& config, std::string_view key, std::string_view fallback);
void check_heads(const Json& config, const model::AttentionSpec& attention);

// `attention_bias`, on Q, K, V and the output.
void read_attention_bias(ConfigReader& config, model::DecoderConfig& model);
// An RMSNorm over each head of Q and K.
void add_qk_norms(model::DecoderConfig& model);

// Gives every layer the `sliding_window`, unless that is null or not `enabled`.
void read_sliding_window(ConfigReader& config, int64_t fallback, model::DecoderConfig& model,
                         bool enabled = true);
// Takes the window from the full layers: those that `layer_types` names, or else the first `full_layers`.
void read_layer_types(ConfigReader& config, int64_t full_layers, model::DecoderConfig& model);

// Experts like the first block's MLP, under Qwen's names. Of the two keys for their count, `count_key` is the
// family's own.
model::MoESpec read_moe(ConfigReader& config, const model::DecoderConfig& model, std::string_view count_key,
                        int default_count, int default_top_k);
// A MoE as `transformers` 5 holds it in `module`: gate_up_proj [E, 2I, h] and down_proj [E, h, I].
TensorRules stacked_experts(const model::MoESpec& moe, const std::string& module);

}  // namespace weft::hf
