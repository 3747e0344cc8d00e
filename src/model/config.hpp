// The settings of the one decoder. A model family is a way to fill them in: see families.hpp.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/ops/ops.hpp"

namespace weft::model {

// Module names as `save_pretrained` writes them. Those inside a block follow "<blocks>.<number>.".
struct TensorNames {
  std::string base;  // "model.": files saved from the model without its head lack it.
  std::string token_embedding, position_embedding, blocks, final_norm, head;
  std::string attention_norm, mlp_norm, query_norm, key_norm;
  std::vector<std::string> qkv;  // Three names, or one for a fused tensor.
  std::string attention_out;
  std::vector<std::string> mlp_up;  // The gate and then the up projection, or only the latter.
  std::string mlp_down;
  std::string router, experts;  // An expert's modules follow "<experts>.<number>.".
  std::string expert_gate, expert_up, expert_down;
};

struct RopeConfig {
  std::vector<float> inverse_frequencies;  // head_dim / 2 of them; none for learned positions.
  float magnitude = 1;                     // Multiplies the cosines and sines.
  double stretched_positions = 0;          // Those that linear or YaRN scaling reaches.
};

struct BlockConfig {
  int64_t sliding_window = 0;  // A query sees this many keys, its own included; 0 for all.
  float attention_scale = 1;
  bool has_experts = false;  // In place of the MLP.
};

struct MoEConfig {
  int count = 0;
  int top_k = 0;  // By each token.
  int64_t intermediate_size = 0;
  bool normalizes = true;  // A token's weights add up to 1.
  double balance_coefficient = 0;
};

struct DecoderConfig {
  std::string family;
  TensorNames names;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  std::vector<BlockConfig> blocks;
  MoEConfig experts;

  int64_t max_positions = 0;  // A hard limit only for learned positions.
  RopeConfig rope;

  bool layer_norm = false;  // Otherwise RMSNorm.
  float norm_epsilon = 0;
  Activation activation = Activation::silu;
  bool qkv_bias = false;
  bool attention_out_bias = false;
  bool mlp_bias = false;
  bool query_key_norm = false;
  bool tied_head = false;
  bool input_major_weights = false;

  float embedding_dropout = 0;
  float attention_dropout = 0;
  float residual_dropout = 0;

  float init_std = 0;           // Of fresh weights,
  float residual_init_std = 0;  // and of those that write to the residual stream.
  int64_t padding_token = -1;   // Its embedding starts at zero, and looking it up gives it no gradient.
  std::vector<int32_t> end_tokens;

  bool learned_positions() const { return rope.inverse_frequencies.empty(); }
  bool gated_mlp() const { return names.mlp_up.size() == 2; }
  int layers() const { return static_cast<int>(blocks.size()); }
};

}  // namespace weft::model
