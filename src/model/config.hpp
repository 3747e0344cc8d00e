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
  std::vector<float> inverse_frequencies;  // One for each pair of a head's features that is rotated.
  float magnitude = 1;                     // Multiplies the cosines and sines.
  double stretched_positions = 0;          // Those that linear or YaRN scaling reaches.
  bool interleaved = false;                // As in `Rope`.
  // LongRoPE's, if there are any: they serve a run whose sequences are longer than `short_positions`.
  std::vector<float> long_frequencies{};
  int64_t short_positions = 0;
};

struct NormSpec {
  std::string name;  // Empty if it has no parameter, and its gain is just the offset.
  float epsilon = 0;
  bool layer_norm = false;    // Otherwise RMSNorm.
  float gain_offset = 0;      // Gemma's gain is 1 + weight.
  bool names_tensor = false;  // The name is the weight's own, and no module's.

  bool operator==(const NormSpec&) const = default;
};

// DeepSeek's multi-head latent attention. Queries, and keys with values, come from a latent through a norm.
struct LatentSpec {
  struct Path {
    std::string down;
    NormSpec norm;
    int64_t rank = 0;

    bool operator==(const Path&) const = default;
  };
  std::optional<Path> query;  // Without it the queries come straight from the input.
  Path kv;              // Its `down` also makes the part of the keys that is rotated, which all heads share.
  int rotated_dim = 0;  // The last of a head's features.
  int value_dim = 0;

  bool operator==(const LatentSpec&) const = default;
};

struct AttentionSpec {
  // The projections of Q, K and V; or one tensor with all three; or Q and K, if K's output is the values too.
  // With a `kv_lender` there is only Q, and with a `latent` Q and the joint one of K and V.
  std::vector<std::string> qkv;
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
  std::optional<NormSpec> query_norm, key_norm;  // Over each head, before RoPE,
  bool norms_span_heads = false;                 // or over all the heads together.
  std::optional<NormSpec> value_norm{};
  float soft_cap = 0;   // As in `AttentionInputs`.
  std::string sinks{};  // The vector of `JoinSinks`, if there is one.
  bool output_gate =
      false;  // Each head of Q's projection is followed by as many gates for that head's output.
  std::optional<int> kv_lender{};  // The earlier block whose finished keys and values it takes.
  bool lends_kv = false;
  std::optional<LatentSpec> latent{};

  bool is_fused() const { return qkv.size() == 1 && !kv_lender; }

  bool operator==(const AttentionSpec&) const = default;
};

// See core/ops/delta_net.hpp.
struct DeltaNetSpec {
  std::string name;  // Its parts have Qwen3.5's names within that.
  int key_heads = 0, value_heads = 0;
  int key_dim = 0, value_dim = 0;
  int conv_taps = 0;
  float norm_epsilon = 0;

  bool operator==(const DeltaNetSpec&) const = default;
};

struct MlpSpec {
  std::optional<std::string>
      gate;  // With it the MLP is a GLU. If it is `up` too, that tensor has both in turn.
  std::string up, down;
  int64_t intermediate_size = 0;
  Activation activation = Activation::silu;
  bool bias = false;

  bool operator==(const MlpSpec&) const = default;
};

// A dense MLP whose output is added to the experts'.
struct SharedExpertSpec {
  MlpSpec mlp;
  std::string gate{};  // If there is one, the sigmoid of its one output multiplies the MLP's.
  std::optional<NormSpec> before{}, after{}, after_routed{};  // Around the MLP, and on the experts' sum.

  bool operator==(const SharedExpertSpec&) const = default;
};

struct MoESpec {
  std::string router, experts;
  MlpSpec expert;  // Gated. Its names follow "<experts>.<number>.".
  int count = 0;
  int top_k = 0;
  bool normalizes = true;  // A token's weights add up to 1.
  double aux_loss_coefficient = 0;
  bool has_aux_loss = true;  // Otherwise the family defines none, and none is reported.
  bool router_bias = false;
  float logit_scale = 1;
  // As in `Scoring`. A tensor's name is empty if there is none.
  bool sigmoid = false;
  int groups = 1, top_groups = 1;
  float weight_scale = 1;
  std::string choice_bias{}, expert_scales{};
  std::optional<NormSpec> before_router{}, before_experts{};
  std::optional<SharedExpertSpec> shared{};

  bool operator==(const MoESpec&) const = default;
};

// x += norm(down(activation(gate(x))·the block's own input from `LayerInputsSpec`))
struct LayerInputGateSpec {
  std::string gate, down;
  NormSpec norm;
  Activation activation = Activation::gelu_tanh;

  bool operator==(const LayerInputGateSpec&) const = default;
};

// x += dropout(after_attention(attention(before_attention(x)))), and then the same with the MLP.
struct BlockSpec {
  AttentionSpec attention;
  std::variant<MlpSpec, MoESpec> mlp;
  std::optional<NormSpec> before_attention, after_attention, before_mlp, after_mlp;
  float residual_dropout = 0;
  float branch_scale = 1;                           // Multiplies what is added to x.
  std::optional<DeltaNetSpec> delta_net{};          // It takes attention's place.
  std::optional<LayerInputGateSpec> layer_input{};  // A third branch.
  std::string output_scale{};  // A buffer of one element, if there is one, that multiplies x at the end.

  // Null for a dense block.
  const MoESpec* moe() const { return std::get_if<MoESpec>(&mlp); }
  // That of a dense block, or of one expert.
  const MlpSpec& one_mlp() const { return moe() != nullptr ? moe()->expert : std::get<MlpSpec>(mlp); }
  bool operator==(const BlockSpec&) const = default;
};

// Gemma 4's per-layer inputs. Each block has a slice of (table[token]·√width + norm(projection(embedding) /
// √hidden)) / √2.
struct LayerInputsSpec {
  std::string table, projection;
  NormSpec norm;
  int64_t vocab_size = 0, slices = 0, width = 0;
};

struct DecoderNames {
  std::string token_embedding, blocks, head;
  std::string position_embedding;  // Empty unless positions are learned.
  // Of a model with other towers. PEFT names a module as it is once loaded, which may start otherwise than
  // here.
  bool is_wrapped = false;
  std::vector<std::pair<std::string, std::string>> loaded_prefixes{};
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
  float embedding_scale = 1, logit_scale = 1;
  float logit_cap = 0;  // As in `SoftCap`, if it is positive.
  std::optional<LayerInputsSpec> layer_inputs;

  float init_std = 0;           // Of fresh weights,
  float residual_init_std = 0;  // and of those that write to the residual stream.
  int64_t padding_token = -1;   // Its embedding starts at zero, and looking it up gives it no gradient.
  std::vector<int32_t> end_tokens;

  Tuning tuning;  // The run's, and no family's.

  bool learned_positions() const { return !names.position_embedding.empty(); }
  int layers() const { return static_cast<int>(blocks.size()); }
  // The most tensor ranks that can share the query heads of every block evenly, or a delta net's key heads.
  int head_divisor() const {
    int divisor = 0;
    for (const BlockSpec& block : blocks)
      divisor = std::gcd(divisor, block.delta_net ? block.delta_net->key_heads : block.attention.heads);
    return divisor;
  }
  // The same for attention alone. 0 if there is none.
  int attention_head_divisor() const {
    int divisor = 0;
    for (const BlockSpec& block : blocks)
      divisor = std::gcd(divisor, block.delta_net ? 0 : block.attention.heads);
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
