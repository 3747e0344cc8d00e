// The settings of the one decoder, layer by layer. A model family is a way to fill them in.
//
// Names are those of modules as `save_pretrained` writes them. Inside a block they follow
// "<blocks>.<number>.".
#pragma once

#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/ops/pointwise.hpp"
#include "model/tuning.hpp"

namespace weft::model {

struct RopeConfig {
  std::vector<float> inverse_frequencies;  // head_dim / 2 of them.
  float magnitude = 1;                     // Multiplies the cosines and sines.
  double stretched_positions = 0;          // Those that linear or YaRN scaling reaches.
};

struct NormSpec {
  std::string name;
  float epsilon = 0;
  bool layer_norm = false;  // Otherwise RMSNorm.

  bool operator==(const NormSpec&) const = default;
};

struct AttentionSpec {
  std::vector<std::string> qkv;  // Three names, or one for a tensor of three equal sections.
  std::string out;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float scale = 1;
  int64_t sliding_window = 0;  // A query sees this many keys, its own included; 0 for all.
  std::optional<int> rope;     // Which of the decoder's `ropes`.
  float dropout = 0;
  bool qkv_bias = false;
  bool out_bias = false;
  std::optional<NormSpec> query_norm, key_norm;  // Over each head; both or neither.

  bool operator==(const AttentionSpec&) const = default;
};

struct MlpSpec {
  std::optional<std::string> gate;  // With it the MLP is a GLU.
  std::string up, down;
  int64_t intermediate_size = 0;
  Activation activation = Activation::silu;
  bool bias = false;

  bool operator==(const MlpSpec&) const = default;
};

struct MoESpec {
  std::string router, experts;
  MlpSpec expert;  // Gated, with no bias. Its names follow "<experts>.<number>.".
  int count = 0;
  int top_k = 0;
  bool normalizes = true;  // A token's weights add up to 1.
  double aux_loss_coefficient = 0;

  bool operator==(const MoESpec&) const = default;
};

// x += dropout(after_attention(attention(before_attention(x)))), and then the same with the MLP.
struct BlockSpec {
  AttentionSpec attention;
  std::variant<MlpSpec, MoESpec> mlp;
  std::optional<NormSpec> before_attention, after_attention, before_mlp, after_mlp;
  float residual_dropout = 0;

  // Null for a dense block.
  const MoESpec* moe() const { return std::get_if<MoESpec>(&mlp); }
  // That of a dense block, or of one expert.
  const MlpSpec& one_mlp() const { return moe() != nullptr ? moe()->expert : std::get<MlpSpec>(mlp); }
  bool operator==(const BlockSpec&) const = default;
};

struct DecoderNames {
  std::string token_embedding, blocks, head;
  std::string position_embedding;  // Empty unless positions are learned.
};

struct DecoderConfig {
  std::string family;
  DecoderNames names;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t max_positions = 0;  // A hard limit only for learned positions.
  std::vector<RopeConfig> ropes;
  std::vector<BlockSpec> blocks;
  // What a config says of experts, for when none of its layers has any. Such a model still takes parallel.ep.
  std::optional<MoESpec> unused_moe;
  NormSpec final_norm;
  bool tied_head = false;
  bool input_major_weights = false;  // The blocks' matrices are stored [in, out], as GPT-2's are.
  float embedding_dropout = 0;

  float init_std = 0;           // Of fresh weights,
  float residual_init_std = 0;  // and of those that write to the residual stream.
  int64_t padding_token = -1;   // Its embedding starts at zero, and looking it up gives it no gradient.
  std::vector<int32_t> end_tokens;

  Tuning tuning;  // The run's, and no family's.

  bool learned_positions() const { return !names.position_embedding.empty(); }
  int layers() const { return static_cast<int>(blocks.size()); }
  // The most tensor ranks that can share the query heads of every block evenly.
  int head_divisor() const {
    int divisor = 0;
    for (const BlockSpec& block : blocks) divisor = std::gcd(divisor, block.attention.heads);
    return divisor;
  }
  // The first MoE, or null. All of a model's have the same count of experts and the same top_k.
  const MoESpec* moe() const {
    for (const BlockSpec& block : blocks) {
      if (block.moe() != nullptr) return block.moe();
    }
    return unused_moe ? &*unused_moe : nullptr;
  }
  int experts() const { return moe() != nullptr ? moe()->count : 0; }
};

}  // namespace weft::model
