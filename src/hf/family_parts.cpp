#include "hf/family_parts.hpp"

#include <cmath>

#include "base/strings.hpp"
#include "hf/rope_config.hpp"

namespace weft::hf {
namespace {

constexpr int64_t kMaxHeadDim = 256;
constexpr int64_t kMaxExperts = 1024;
constexpr int64_t kMaxPositions = INT32_MAX;

model::AttentionSpec read_gqa(ConfigReader& config, const LlamaDefaults& defaults, int64_t hidden_size) {
  const int64_t heads = config.size("num_attention_heads", 32, kMaxHeads);
  const bool ungrouped = defaults.kv_heads == 0 || config.json().has_null("num_key_value_heads");
  const int64_t kv_heads =
      config.size("num_key_value_heads", ungrouped ? heads : defaults.kv_heads, kMaxHeads);
  const int64_t head_dim =
      config.size("head_dim", defaults.head_dim > 0 ? defaults.head_dim : hidden_size / heads, kMaxHeadDim);
  return {.qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
          .out = "self_attn.o_proj",
          .heads = static_cast<int>(heads),
          .kv_heads = static_cast<int>(kv_heads),
          .head_dim = static_cast<int>(head_dim),
          .scale = static_cast<float>(1 / std::sqrt(head_dim)),
          .rope = 0,
          .dropout = config.rate("attention_dropout", 0)};
}

int64_t read_padding_token(const Json& value, int64_t vocab_size) {
  if (value.is_null()) return -1;
  const int64_t id = value.as_int();
  if (id < -vocab_size || id >= vocab_size)
    refuse("{} is {}, outside the vocabulary of {}", value.where(), id, vocab_size);
  return id < 0 ? id + vocab_size : id;  // PyTorch counts a negative id from the end.
}

}  // namespace

Architecture read_llama_like(ConfigReader& config, const LlamaDefaults& defaults) {
  model::DecoderConfig model;
  model.names = {.token_embedding = "model.embed_tokens", .blocks = "model.layers", .head = "lm_head"};
  model.vocab_size = config.size("vocab_size", defaults.vocab_size, kMaxVocabulary);
  model.hidden_size = config.size("hidden_size", defaults.hidden_size, kMaxHiddenSize);
  const model::AttentionSpec attention = read_gqa(config, defaults, model.hidden_size);
  check_heads(config.json(), attention);
  const model::MlpSpec mlp{
      .gate = "mlp.gate_proj",
      .up = "mlp.up_proj",
      .down = "mlp.down_proj",
      .intermediate_size = config.size("intermediate_size", defaults.intermediate_size, 4 * kMaxHiddenSize),
      .activation = read_activation(config, "hidden_act", "silu")};
  const float epsilon = config.rate("rms_norm_eps", defaults.norm_epsilon);
  model.blocks.assign(config.size("num_hidden_layers", defaults.layers, kMaxLayers),
                      {.attention = attention,
                       .mlp = mlp,
                       .before_attention = model::NormSpec{"input_layernorm", epsilon},
                       .before_mlp = model::NormSpec{"post_attention_layernorm", epsilon}});
  model.final_norm = {"model.norm", epsilon};
  model.max_positions = config.size("max_position_embeddings", defaults.max_positions, kMaxPositions);
  for (const char* spelling : {"rope_theta", "rope_scaling", "rope_parameters"}) config.accept(spelling);
  model.ropes = {read_rope(config.json(), attention.head_dim, model.max_positions, defaults.rope_theta)};
  model.tied_head = config.flag("tie_word_embeddings", false);
  model.init_std = model.residual_init_std = static_cast<float>(config.positive("initializer_range", 0.02));
  model.padding_token = read_padding_token(config["pad_token_id"], model.vocab_size);
  return {.decoder = std::move(model),
          .tensors = {.base_prefix = "model.", .ignored = {".inv_freq"}},
          .default_rope_theta = defaults.rope_theta};
}

Activation read_activation(ConfigReader& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.accept(key).get_string(key, fallback);
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::gelu_tanh;
  if (name == "gelu") return Activation::gelu_erf;
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "relu") return Activation::relu;
  refuse("{}: \"{}\" is not implemented; weft has gelu, gelu_new, gelu_pytorch_tanh, relu and silu",
         config[key].where(), name);
}

void check_heads(const Json& config, const model::AttentionSpec& attention) {
  if (attention.heads % attention.kv_heads != 0) {
    refuse("{} is {}, which does not divide the {}; use {}", config["num_key_value_heads"].where(),
           attention.kv_heads, count_of(attention.heads, "attention head"), list_divisors(attention.heads));
  }
  if (attention.head_dim > kMaxHeadDim) {
    refuse("{}: each attention head has {} features; weft takes 1 to {}", config.where(), attention.head_dim,
           kMaxHeadDim);
  }
}

void read_attention_bias(ConfigReader& config, model::DecoderConfig& model) {
  for (model::BlockSpec& block : model.blocks)
    block.attention.qkv_bias = block.attention.out_bias = config.flag("attention_bias", false);
}

void add_qk_norms(model::DecoderConfig& model) {
  for (model::BlockSpec& block : model.blocks) {
    block.attention.query_norm = {"self_attn.q_norm", model.final_norm.epsilon};
    block.attention.key_norm = {"self_attn.k_norm", model.final_norm.epsilon};
  }
}

void read_sliding_window(ConfigReader& config, int64_t fallback, model::DecoderConfig& model, bool enabled) {
  constexpr const char* kKey = "sliding_window";
  if (config.accept(kKey).has_null(kKey) || !enabled) return;
  const int64_t window = config.json().has(kKey) ? config.size(kKey, 0, kMaxPositions) : fallback;
  for (model::BlockSpec& block : model.blocks) block.attention.sliding_window = window;
}

void read_layer_types(ConfigReader& config, int64_t full_layers, model::DecoderConfig& model) {
  const Json list = config["layer_types"];
  const std::vector<Json> types = list.items();
  if (!list.is_null() && std::ssize(types) != model.layers()) {
    refuse("{} has {} for {}", list.where(), count_of(std::ssize(types), "entry", "entries"),
           count_of(model.layers(), "layer"));
  }
  for (int i = 0; i < model.layers(); ++i) {
    int64_t& window = model.blocks[i].attention.sliding_window;
    if (types.empty()) {
      if (i < full_layers) window = 0;
    } else if (const std::string type = types[i].as_string(); type == "full_attention") {
      window = 0;
    } else if (type != "sliding_attention") {
      refuse("{}: \"{}\" is not implemented; weft has full_attention and sliding_attention", types[i].where(),
             type);
    } else if (window == 0) {
      refuse("{} needs use_sliding_window and a sliding_window", types[i].where());
    }
  }
}

model::MoESpec read_moe(ConfigReader& config, const model::DecoderConfig& model, std::string_view count_key,
                        int default_count, int default_top_k) {
  model::MoESpec moe{
      .router = "mlp.gate", .experts = "mlp.experts", .expert = model.blocks.front().one_mlp()};
  moe.expert.gate = "gate_proj";
  moe.expert.up = "up_proj";
  moe.expert.down = "down_proj";
  const Json& json = config.accept(count_key);
  // `num_experts` wins in every family. A reader of its own keeps the other family's name from the record.
  moe.count = static_cast<int>(ConfigReader(json).size(
      json.has("num_experts") ? "num_experts" : "num_local_experts", default_count, kMaxExperts));
  moe.top_k = static_cast<int>(config.size("num_experts_per_tok", default_top_k, moe.count));
  moe.aux_loss_coefficient = config.number("router_aux_loss_coef", 0.001);
  if (moe.aux_loss_coefficient < 0) refuse("{} must not be negative", json["router_aux_loss_coef"].where());
  return moe;
}

TensorRules stacked_experts(const model::MoESpec& moe, const std::string& module) {
  const auto each = [&](const std::string& name) { return fmt::format("{}.*.{}.weight", moe.experts, name); };
  return {{module + ".gate.weight", {moe.router + ".weight"}},
          {module + ".experts.gate_up_proj", {each(*moe.expert.gate), each(moe.expert.up)}},
          {module + ".experts.down_proj", {each(moe.expert.down)}}};
}

}  // namespace weft::hf
