#include "hf/family_parts.hpp"

#include <cmath>

#include "base/strings.hpp"
#include "core/ops/attention.hpp"
#include "core/ops/moe.hpp"

namespace weft::hf {
namespace {

constexpr int64_t kMaxExperts = 1024;
constexpr int64_t kMaxPositions = INT32_MAX;

model::AttentionSpec read_gqa(ConfigReader& config, const LlamaDefaults& defaults, int64_t hidden_size) {
  const int64_t heads = config.size("num_attention_heads", defaults.heads, kMaxHeads);
  const bool ungrouped = defaults.kv_heads == 0 || config.json().has_null("num_key_value_heads");
  const int64_t kv_heads =
      config.size("num_key_value_heads", ungrouped ? heads : defaults.kv_heads, kMaxHeads);
  const int64_t head_dim =
      config.size("head_dim", defaults.head_dim > 0 ? defaults.head_dim : hidden_size / heads, kMostHeadDim);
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
      .activation = defaults.activation_key != nullptr
                        ? read_activation(config, defaults.activation_key, defaults.activation)
                        : Activation::silu};
  const float epsilon = config.rate("rms_norm_eps", defaults.norm_epsilon);
  model.blocks.assign(config.size("num_hidden_layers", defaults.layers, kMaxLayers),
                      {.attention = attention,
                       .mlp = mlp,
                       .before_attention = model::NormSpec{"input_layernorm", epsilon},
                       .before_mlp = model::NormSpec{"post_attention_layernorm", epsilon}});
  model.final_norm = {"model.norm", epsilon};
  model.max_positions = config.size("max_position_embeddings", defaults.max_positions, kMaxPositions);
  if (defaults.rope_theta > 0) {
    for (const char* spelling : {"rope_scaling", "rope_parameters"}) config.accept(spelling);
    if (defaults.rotated_share > 0) config.accept("partial_rotary_factor");
    model.ropes = {read_rope(config.json(), rope_settings(config.json()), attention.head_dim,
                             model.max_positions,
                             {config.positive("rope_theta", defaults.rope_theta), defaults.rotated_share})};
  }
  model.tied_head = config.flag("tie_word_embeddings", defaults.tied);
  model.init_std = model.residual_init_std = static_cast<float>(config.positive("initializer_range", 0.02));
  model.padding_token = read_padding_token(config["pad_token_id"], model.vocab_size);
  if (model.padding_token < 0 && !config.json().has_null("pad_token_id") &&
      defaults.padding_token < model.vocab_size)
    model.padding_token = defaults.padding_token;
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
  if (attention.head_dim > kMostHeadDim) {
    refuse("{}: each attention head has {} features; weft takes 1 to {}", config.where(), attention.head_dim,
           kMostHeadDim);
  }
}

void read_attention_bias(ConfigReader& config, model::DecoderConfig& model) {
  for (model::BlockSpec& block : model.blocks)
    block.attention.qkv_bias = block.attention.out_bias = config.flag("attention_bias", false);
}

void read_mlp_bias(ConfigReader& config, model::DecoderConfig& model) {
  for (model::BlockSpec& block : model.blocks)
    std::get<model::MlpSpec>(block.mlp).bias = config.flag("mlp_bias", false);
}

void add_qk_norms(model::DecoderConfig& model) {
  for (model::BlockSpec& block : model.blocks) {
    block.attention.query_norm = block.attention.key_norm = model.final_norm;
    block.attention.query_norm->name = "self_attn.q_norm";
    block.attention.key_norm->name = "self_attn.k_norm";
  }
}

void read_sliding_window(ConfigReader& config, int64_t fallback, model::DecoderConfig& model, bool enabled) {
  constexpr const char* kKey = "sliding_window";
  if (config.accept(kKey).has_null(kKey) || !enabled) return;
  const int64_t window = config.json().has(kKey) ? config.size(kKey, 0, kMaxPositions) : fallback;
  for (model::BlockSpec& block : model.blocks) block.attention.sliding_window = window;
}

std::vector<bool> read_full_layers(ConfigReader& config, int layers, std::string_view other,
                                   const std::function<bool(int)>& is_full) {
  const Json list = config["layer_types"];
  const std::vector<Json> types = list.items();
  if (!list.is_null() && std::ssize(types) != layers)
    refuse("{} has {} for {}", list.where(), count_of(std::ssize(types), "entry", "entries"),
           count_of(layers, "layer"));
  std::vector<bool> full(layers);
  for (int i = 0; i < layers; ++i) {
    full[i] = types.empty() ? is_full(i) : types[i].as_string() == "full_attention";
    if (!types.empty() && !full[i] && types[i].as_string() != other)
      refuse("{}: \"{}\" is not implemented; weft has full_attention and {}", types[i].where(),
             types[i].as_string(), other);
  }
  return full;
}

void read_layer_types(ConfigReader& config, const std::function<bool(int)>& is_full,
                      model::DecoderConfig& model) {
  const std::vector<bool> full = read_full_layers(config, model.layers(), "sliding_attention", is_full);
  for (int i = 0; i < model.layers(); ++i) {
    int64_t& window = model.blocks[i].attention.sliding_window;
    if (full[i]) {
      window = 0;
    } else if (window == 0 && config.json().has("layer_types")) {
      refuse("{} needs use_sliding_window and a sliding_window", config["layer_types"].items()[i].where());
    }
  }
}

model::RopeConfig read_rope_of(ConfigReader& config, bool is_full, int head_dim, int64_t max_positions,
                               const char* theta_key, double theta, const Json& fallback) {
  const Json all = config["rope_parameters"];
  for (const std::string& key : all.keys()) {
    if (key != "full_attention" && key != "sliding_attention")
      refuse("{}: this family takes its RoPE settings under full_attention and sliding_attention",
             all[key].where());
  }
  Json settings = all[is_full ? "full_attention" : "sliding_attention"];
  if (settings.is_null()) settings = fallback.is_null() ? Json::object() : fallback;
  if (const Json scaling = config["rope_scaling"]; is_full) {
    for (const std::string& key : scaling.keys())
      settings.set(key == "type" ? "rope_type" : key, scaling[key]);
  }
  if (theta_key != nullptr && !settings.has("rope_theta")) theta = config.positive(theta_key, theta);
  return read_rope(config.json(), settings, head_dim, max_positions, {theta});
}

model::MoESpec read_moe(ConfigReader& config, const model::DecoderConfig& model, std::string_view count_key,
                        int default_count, int default_top_k, const char* top_k_key) {
  model::MoESpec moe{
      .router = "mlp.gate", .experts = "mlp.experts", .expert = model.blocks.front().one_mlp()};
  moe.expert.gate = "gate_proj";
  moe.expert.up = "up_proj";
  moe.expert.down = "down_proj";
  const Json& json = config.accept(count_key);
  // `num_experts` wins in every family. A reader of its own keeps the other family's name from the record.
  const std::string_view key = json.has("num_experts") ? "num_experts"
                               : json.has("num_local_experts") || count_key == "num_experts"
                                   ? "num_local_experts"
                                   : count_key;
  moe.count = static_cast<int>(ConfigReader(json).size(key, default_count, kMaxExperts));
  moe.top_k = static_cast<int>(config.size(top_k_key, default_top_k, moe.count));
  moe.aux_loss_coefficient = config.number("router_aux_loss_coef", 0.001);
  if (moe.aux_loss_coefficient < 0) refuse("{} must not be negative", json["router_aux_loss_coef"].where());
  return moe;
}

void refuse_aux_loss(ConfigReader& config, model::MoESpec& moe) {
  if (config.number("router_aux_loss_coef", 0) != 0)
    refuse("{}: this family has no balance loss; set it to 0", config["router_aux_loss_coef"].where());
  moe.aux_loss_coefficient = 0;
  moe.has_aux_loss = false;
}

model::MlpSpec mlp_in(const std::string& module, const model::MlpSpec& like, int64_t intermediate_size) {
  return {module + ".gate_proj", module + ".up_proj", module + ".down_proj", intermediate_size,
          like.activation};
}

void read_sigmoid_moe(ConfigReader& config, const SigmoidMoEDefaults& defaults, Architecture& architecture) {
  model::DecoderConfig& model = architecture.decoder;
  for (const auto& [key, only] :
       {std::pair{"scoring_func", Json("sigmoid")}, {"topk_method", "noaux_tc"}, {"moe_layer_freq", 1}}) {
    if (const Json value = config.json()[key]; !value.is_null() && value != only)
      refuse("{}: {} is not implemented; weft has {}", value.where(), value.dump(), only.dump());
  }
  model::MoESpec moe = read_moe(config, model, "n_routed_experts", defaults.experts, 8);
  refuse_aux_loss(config, moe);
  moe.expert.intermediate_size =
      config.size("moe_intermediate_size", defaults.intermediate_size, kMaxHiddenSize);
  moe.sigmoid = true;
  moe.choice_bias = "mlp.gate.e_score_correction_bias";
  moe.normalizes = config.flag("norm_topk_prob", true);
  moe.weight_scale = static_cast<float>(config.positive("routed_scaling_factor", defaults.weight_scale));
  moe.groups = static_cast<int>(config.size("n_group", defaults.groups, kMostExpertGroups));
  moe.top_groups = static_cast<int>(config.size("topk_group", defaults.top_groups, moe.groups));
  if (moe.count % moe.groups != 0 || (moe.groups > 1 && moe.count < 2 * moe.groups))
    refuse("{} is {}; it must cut the {} into equal groups of at least 2", config["n_group"].where(),
           moe.groups, count_of(moe.count, "expert"));
  if (const int open = moe.count / moe.groups * moe.top_groups; moe.top_k > open)
    refuse("{} is {}, but topk_group leaves only {} to choose from", config["num_experts_per_tok"].where(),
           moe.top_k, count_of(open, "expert"));
  if (config.integer("n_shared_experts", 1) != 0)
    moe.shared = {mlp_in("mlp.shared_experts", moe.expert,
                         config.size("n_shared_experts", 1, kMaxExperts) * moe.expert.intermediate_size)};
  model.unused_moe = moe;
  for (int64_t i = std::max<int64_t>(0, config.integer("first_k_dense_replace", defaults.dense_layers));
       i < model.layers(); ++i)
    model.blocks[i].mlp = moe;

  TensorMap& tensors = architecture.tensors;
  tensors.also_imported = {stacked_experts(moe)};
  tensors.in_fp32 = {moe.choice_bias};
  for (int64_t i = 0; i < std::min(kMaxLayers, config.json().get_int("num_nextn_predict_layers", 1)); ++i)
    tensors.carried.push_back(fmt::format("{}.{}.", model.names.blocks, model.layers() + i));
}

TensorRules stacked_experts(const model::MoESpec& moe, const std::string& module) {
  TensorRules rules = stacked_experts(moe);
  for (TensorRule& rule : rules) rule.stored.replace(0, moe.experts.size(), module + ".experts");
  rules.push_back({module + ".gate.weight", {moe.router + ".weight"}});
  return rules;
}

TensorRules stacked_experts(const model::MoESpec& moe) {
  TensorRules rules;
  const auto add = [&](const char* stored_end, const char* own_end) {
    const auto each = [&](const std::string& name) {
      return fmt::format("{}.*.{}.{}", moe.experts, name, own_end);
    };
    rules.push_back(
        {moe.experts + ".gate_up_proj" + stored_end, {each(moe.expert.gate.value()), each(moe.expert.up)}});
    rules.push_back({moe.experts + ".down_proj" + stored_end, {each(moe.expert.down)}});
  };
  add("", "weight");
  if (moe.expert.bias) add("_bias", "bias");
  return rules;
}

Architecture read_wrapped(ConfigReader& config, const Wrapping& wrapping) {
  ConfigReader text(config.json()[kTextConfig]);
  Architecture result = wrapping.read_text(text);
  for (const std::string& key : text.keys()) config.accept(key);
  model::DecoderConfig& model = result.decoder;
  const Prefixes moved{{wrapping.prefix, "model."}};
  std::vector names{&model.names.token_embedding, &model.names.blocks, &model.final_norm.name};
  if (auto& inputs = model.layer_inputs)
    names.insert(names.end(), {&inputs->table, &inputs->projection, &inputs->norm.name});
  for (std::string& start : result.tensors.carried) names.push_back(&start);
  for (std::string* name : names) *name = with_own_prefix(*name, moved);
  model.names.head = wrapping.head;
  model.names.is_wrapped = true;
  model.tied_head = config.flag("tie_word_embeddings", model.tied_head);
  result.tensors.base_prefix.clear();
  result.tensors.other_prefixes.clear();
  result.tensors.carried.insert(result.tensors.carried.end(), wrapping.towers.begin(), wrapping.towers.end());
  return result;
}

}  // namespace weft::hf
