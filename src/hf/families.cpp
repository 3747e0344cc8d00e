#include "hf/families.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "base/strings.hpp"
#include "hf/config_values.hpp"
#include "hf/rope_config.hpp"

namespace weft::hf {
namespace {

constexpr int64_t kMaxHiddenSize = 1 << 20;
constexpr int64_t kMaxVocabulary = 1 << 26;
constexpr int64_t kMaxLayers = 4096;
constexpr int64_t kMaxHeads = 4096;
constexpr int64_t kMaxHeadDim = 256;
constexpr int64_t kMaxExperts = 1024;
constexpr int64_t kMaxPositions = INT32_MAX;

// What `transformers` assumes where config.json is silent.
struct Defaults {
  int64_t vocab_size = 32000;
  int64_t hidden_size = 4096;
  int64_t intermediate_size = 0;
  int64_t layers = 32;
  int64_t kv_heads = 0;  // 0: one for each query head.
  int64_t head_dim = 0;  // 0: width / heads.
  int64_t max_positions = 0;
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;  // 0: learned positions.
};

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  Defaults defaults;
  model::DecoderConfig (*read)(const Json&, const Defaults&);
  std::string_view own_keys;  // What `read` looks at besides the keys below, with spaces between them.
};

constexpr std::string_view kCommonKeys =
    "vocab_size hidden_size num_hidden_layers num_attention_heads max_position_embeddings "
    "tie_word_embeddings "
    "initializer_range bos_token_id eos_token_id pad_token_id use_cache";
constexpr std::string_view kLlamaLikeKeys =
    "intermediate_size num_key_value_heads head_dim rms_norm_eps hidden_act attention_dropout rope_theta "
    "rope_scaling rope_parameters";

Activation read_activation(const Json& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.get_string(key, fallback);
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::gelu_tanh;
  if (name == "gelu") return Activation::gelu_erf;
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "relu") return Activation::relu;
  refuse("{}: \"{}\" is not implemented; weft has gelu, gelu_new, gelu_pytorch_tanh, relu and silu",
         config[key].where(), name);
}

void check_heads(const Json& config, const model::AttentionSpec& model) {
  if (model.heads % model.kv_heads != 0) {
    refuse("{} is {}, which does not divide the {}; use {}", config["num_key_value_heads"].where(),
           model.kv_heads, count_of(model.heads, "attention head"), list_divisors(model.heads));
  }
  if (model.head_dim < 1 || model.head_dim > kMaxHeadDim) {
    refuse("{}: each attention head has {} features; weft takes 1 to {}", config.where(), model.head_dim,
           kMaxHeadDim);
  }
}

model::DecoderConfig read_gpt2(const Json& config, const Defaults& defaults) {
  const auto size = [&](const char* key, const char* alias, int64_t fallback, int64_t limit) {
    return size_setting(config, config.has(alias) ? alias : key, fallback, limit);
  };
  if (config.get_bool("add_cross_attention", false)) {
    refuse("{} is not implemented; weft trains decoders alone", config["add_cross_attention"].where());
  }
  model::DecoderConfig model;
  model.names = {.base = "transformer.",
                 .token_embedding = "transformer.wte",
                 .blocks = "transformer.h",
                 .head = "lm_head",
                 .position_embedding = "transformer.wpe"};
  model.hidden_size = size("n_embd", "hidden_size", defaults.hidden_size, kMaxHiddenSize);
  const model::MlpSpec mlp{
      .up = "mlp.c_fc",
      .down = "mlp.c_proj",
      .intermediate_size = size_setting(config, "n_inner", 4 * model.hidden_size, 4 * kMaxHiddenSize),
      .activation = read_activation(config, "activation_function", "gelu_new"),
      .bias = true};
  const auto heads = static_cast<int>(size("n_head", "num_attention_heads", 12, kMaxHeads));
  if (model.hidden_size % heads != 0) {
    refuse("{} is {}, which does not divide the hidden size of {}; use {}", config["n_head"].where(), heads,
           model.hidden_size, list_divisors(model.hidden_size));
  }
  const model::AttentionSpec attention{.qkv = {"attn.c_attn"},
                                       .out = "attn.c_proj",
                                       .heads = heads,
                                       .kv_heads = heads,
                                       .head_dim = static_cast<int>(model.hidden_size / heads),
                                       .dropout = rate_setting(config, "attn_pdrop", 0.1),
                                       .qkv_bias = true,
                                       .out_bias = true};
  check_heads(config, attention);
  model.max_positions =
      size("n_positions", "max_position_embeddings", defaults.max_positions, kMaxVocabulary);
  const float epsilon = rate_setting(config, "layer_norm_epsilon", defaults.norm_epsilon);
  const auto norm = [&](const char* name) { return model::NormSpec{name, epsilon, true}; };
  model.final_norm = norm("transformer.ln_f");
  model.blocks.assign(size("n_layer", "num_hidden_layers", defaults.layers, kMaxLayers),
                      {.attention = attention,
                       .mlp = mlp,
                       .before_attention = norm("ln_1"),
                       .before_mlp = norm("ln_2"),
                       .residual_dropout = rate_setting(config, "resid_pdrop", 0.1)});
  const double scale = config.get_bool("scale_attn_weights", true) ? 1 / std::sqrt(attention.head_dim) : 1;
  const bool by_layer = config.get_bool("scale_attn_by_inverse_layer_idx", false);
  for (int i = 0; i < model.layers(); ++i)
    model.blocks[i].attention.scale = static_cast<float>(by_layer ? scale / (i + 1) : scale);
  model.input_major_weights = true;
  model.tied_head = config.get_bool("tie_word_embeddings", true);
  model.embedding_dropout = rate_setting(config, "embd_pdrop", 0.1);
  model.init_std = static_cast<float>(positive_setting(config, "initializer_range", 0.02));
  model.residual_init_std = static_cast<float>(model.init_std / std::sqrt(2.0 * model.layers()));
  return model;
}

// What Llama and its descendants have in common.
model::DecoderConfig read_llama_like(const Json& config, const Defaults& defaults,
                                     model::AttentionSpec attention = {}, bool mlp_bias = false) {
  model::DecoderConfig model;
  model.names = {
      .base = "model.", .token_embedding = "model.embed_tokens", .blocks = "model.layers", .head = "lm_head"};
  model.hidden_size = size_setting(config, "hidden_size", defaults.hidden_size, kMaxHiddenSize);
  const model::MlpSpec mlp{.gate = "mlp.gate_proj",
                           .up = "mlp.up_proj",
                           .down = "mlp.down_proj",
                           .intermediate_size = size_setting(config, "intermediate_size",
                                                             defaults.intermediate_size, 4 * kMaxHiddenSize),
                           .activation = read_activation(config, "hidden_act", "silu"),
                           .bias = mlp_bias};
  attention.qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  attention.out = "self_attn.o_proj";
  attention.heads = static_cast<int>(size_setting(config, "num_attention_heads", 32, kMaxHeads));
  const bool ungrouped = defaults.kv_heads == 0 || config.has_null("num_key_value_heads");
  attention.kv_heads = static_cast<int>(size_setting(
      config, "num_key_value_heads", ungrouped ? attention.heads : defaults.kv_heads, kMaxHeads));
  attention.head_dim = static_cast<int>(size_setting(
      config, "head_dim", defaults.head_dim > 0 ? defaults.head_dim : model.hidden_size / attention.heads,
      kMaxHeadDim));
  check_heads(config, attention);
  attention.scale = static_cast<float>(1 / std::sqrt(attention.head_dim));
  attention.rope = 0;
  attention.dropout = rate_setting(config, "attention_dropout", 0);
  const float epsilon = rate_setting(config, "rms_norm_eps", defaults.norm_epsilon);
  if (attention.query_norm) attention.query_norm->epsilon = attention.key_norm->epsilon = epsilon;
  model.final_norm = {"model.norm", epsilon};
  model.blocks.assign(size_setting(config, "num_hidden_layers", defaults.layers, kMaxLayers),
                      {.attention = attention,
                       .mlp = mlp,
                       .before_attention = model::NormSpec{"input_layernorm", epsilon},
                       .before_mlp = model::NormSpec{"post_attention_layernorm", epsilon}});
  model.max_positions =
      size_setting(config, "max_position_embeddings", defaults.max_positions, kMaxPositions);
  model.ropes = {read_rope(config, attention.head_dim, model.max_positions, defaults.rope_theta)};
  model.tied_head = config.get_bool("tie_word_embeddings", false);
  model.init_std = model.residual_init_std =
      static_cast<float>(positive_setting(config, "initializer_range", 0.02));
  return model;
}

void read_padding_token(const Json& config, model::DecoderConfig& model) {
  if (model.learned_positions() || !config.has("pad_token_id")) return;
  const int64_t id = config.get_int("pad_token_id");
  if (id < -model.vocab_size || id >= model.vocab_size) {
    refuse("{} is {}, outside the vocabulary of {}", config["pad_token_id"].where(), id, model.vocab_size);
  }
  model.padding_token = id < 0 ? id + model.vocab_size : id;  // PyTorch counts a negative id from the end.
}

// An explicit null means no window, whatever the family's default.
int64_t read_sliding_window(const Json& config, int64_t fallback) {
  if (config.has_null("sliding_window")) return 0;
  return config.has("sliding_window") ? size_setting(config, "sliding_window", 0, kMaxPositions) : fallback;
}

void read_qwen_windows(const Json& config, model::DecoderConfig& model) {
  const int64_t sliding_window =
      config.get_bool("use_sliding_window", false) ? read_sliding_window(config, 4096) : 0;
  const std::vector<Json> types = config["layer_types"].items();
  if (config.has("layer_types") && std::ssize(types) != model.layers()) {
    refuse("{} has {} for {}", config["layer_types"].where(), count_of(std::ssize(types), "entry", "entries"),
           count_of(model.layers(), "layer"));
  }
  for (int i = 0; i < model.layers(); ++i) {
    bool slides = i >= config.get_int("max_window_layers", 28);
    if (!types.empty()) {
      const std::string type = types[i].as_string();
      slides = type == "sliding_attention";
      if (!slides && type != "full_attention") {
        refuse("{}: \"{}\" is not implemented; weft has full_attention and sliding_attention",
               types[i].where(), type);
      }
      if (slides && sliding_window == 0)
        refuse("{} needs use_sliding_window and a sliding_window", types[i].where());
    }
    model.blocks[i].attention.sliding_window = slides ? sliding_window : 0;
  }
}

model::DecoderConfig read_llama(const Json& config, const Defaults& defaults) {
  const bool bias = config.get_bool("attention_bias", false);
  return read_llama_like(config, defaults, {.qkv_bias = bias, .out_bias = bias},
                         config.get_bool("mlp_bias", false));
}

model::DecoderConfig read_mistral(const Json& config, const Defaults& defaults) {
  if (config.has("layer_types")) {
    refuse("{} makes this a Ministral model, which is not implemented", config["layer_types"].where());
  }
  model::DecoderConfig model = read_llama_like(config, defaults);
  for (model::BlockSpec& block : model.blocks)
    block.attention.sliding_window = read_sliding_window(config, 4096);
  return model;
}

model::DecoderConfig read_qwen2(const Json& config, const Defaults& defaults) {
  model::DecoderConfig model = read_llama_like(config, defaults, {.qkv_bias = true});
  read_qwen_windows(config, model);
  return model;
}

model::AttentionSpec qwen3_attention(const Json& config) {
  const bool bias = config.get_bool("attention_bias", false);
  return {.qkv_bias = bias,
          .out_bias = bias,
          .query_norm = model::NormSpec{"self_attn.q_norm"},
          .key_norm = model::NormSpec{"self_attn.k_norm"}};
}

model::DecoderConfig read_qwen3(const Json& config, const Defaults& defaults) {
  model::DecoderConfig model = read_llama_like(config, defaults, qwen3_attention(config));
  read_qwen_windows(config, model);
  return model;
}

// Sets the number of experts, under either of its names, and what goes with it.
void read_experts(const Json& config, int64_t count, int64_t top_k, model::MoESpec& moe) {
  moe.count = static_cast<int>(size_setting(
      config, config.has("num_experts") ? "num_experts" : "num_local_experts", count, kMaxExperts));
  moe.top_k = static_cast<int>(size_setting(config, "num_experts_per_tok", top_k, moe.count));
  moe.aux_loss_coefficient = config.get_double("router_aux_loss_coef", 0.001);
  if (moe.aux_loss_coefficient < 0) refuse("{} must not be negative", config["router_aux_loss_coef"].where());
}

model::DecoderConfig read_mixtral(const Json& config, const Defaults& defaults) {
  if (config.get_double("router_jitter_noise", 0) != 0)
    refuse("{} is not implemented; set it to 0", config["router_jitter_noise"].where());
  model::DecoderConfig model =
      read_llama_like(config, defaults, {.sliding_window = read_sliding_window(config, 0)});
  const model::MlpSpec& dense = model.blocks.front().one_mlp();
  model::MoESpec moe{"block_sparse_moe.gate",
                     "block_sparse_moe.experts",
                     {"w1", "w3", "w2", dense.intermediate_size, dense.activation}};
  read_experts(config, 8, 2, moe);
  for (model::BlockSpec& block : model.blocks) block.mlp = moe;
  return model;
}

model::DecoderConfig read_qwen3_moe(const Json& config, const Defaults& defaults) {
  model::AttentionSpec attention = qwen3_attention(config);
  attention.sliding_window =
      config.get_bool("use_sliding_window", false) ? read_sliding_window(config, 4096) : 0;
  model::DecoderConfig model = read_llama_like(config, defaults, attention);
  model::MoESpec moe{"mlp.gate",
                     "mlp.experts",
                     {"gate_proj", "up_proj", "down_proj",
                      size_setting(config, "moe_intermediate_size", 768, kMaxHiddenSize),
                      model.blocks.front().one_mlp().activation}};
  read_experts(config, 128, 8, moe);
  moe.normalizes = config.get_bool("norm_topk_prob", false);
  const int64_t period = size_setting(config, "decoder_sparse_step", 1, kMaxLayers);
  const std::vector<Json> dense = config["mlp_only_layers"].items();
  for (int i = 0; i < model.layers(); ++i) {
    if ((i + 1) % period == 0 && std::ranges::count(dense, i, &Json::as_int) == 0) model.blocks[i].mlp = moe;
  }
  return model;
}

// clang-format off
constexpr std::array kFamilies{
    Family{"gpt2", "GPT2LMHeadModel",
           {.vocab_size = 50257, .hidden_size = 768, .layers = 12, .max_positions = 1024, .norm_epsilon = 1e-5,
            .rope_theta = 0}, read_gpt2,
           "n_embd n_inner n_head n_layer n_positions scale_attn_weights scale_attn_by_inverse_layer_idx "
           "layer_norm_epsilon activation_function embd_pdrop attn_pdrop resid_pdrop"},
    Family{"llama", "LlamaForCausalLM", {.intermediate_size = 11008, .max_positions = 2048}, read_llama,
           "attention_bias mlp_bias"},
    Family{"mistral", "MistralForCausalLM",
           {.intermediate_size = 14336, .kv_heads = 8, .max_positions = 131072}, read_mistral, "sliding_window"},
    Family{"qwen2", "Qwen2ForCausalLM",
           {.vocab_size = 151936, .intermediate_size = 22016, .kv_heads = 32, .max_positions = 32768}, read_qwen2,
           "use_sliding_window sliding_window max_window_layers layer_types"},
    Family{"qwen3", "Qwen3ForCausalLM",
           {.vocab_size = 151936, .intermediate_size = 22016, .kv_heads = 32, .head_dim = 128, .max_positions = 32768},
           read_qwen3, "attention_bias use_sliding_window sliding_window max_window_layers layer_types"},
    Family{"mixtral", "MixtralForCausalLM",
           {.intermediate_size = 14336, .kv_heads = 8, .max_positions = 131072, .norm_epsilon = 1e-5, .rope_theta = 1e6},
           read_mixtral, "sliding_window num_local_experts num_experts_per_tok router_aux_loss_coef router_jitter_noise"},
    Family{"qwen3_moe", "Qwen3MoeForCausalLM",
           {.vocab_size = 151936, .hidden_size = 2048, .intermediate_size = 6144, .layers = 24, .kv_heads = 4,
            .max_positions = 32768}, read_qwen3_moe,
           "attention_bias use_sliding_window sliding_window num_experts num_experts_per_tok router_aux_loss_coef "
           "moe_intermediate_size norm_topk_prob decoder_sparse_step mlp_only_layers"},
};
// clang-format on

const Family& family_of(const Json& config) {
  const std::string type = config.get_string("model_type");
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return family;
    known.emplace_back(family.model_type);
  }
  refuse("{}: \"{}\" is not a family that weft trains; use {}", config["model_type"].where(), type,
         list_choices(known));
}

}  // namespace

model::DecoderConfig read_decoder_config(const Json& config) {
  const Family& family = family_of(config);
  if (config.has("quantization_config")) {
    refuse("{}: quantized models are not implemented; use the model's fp32, bf16 or fp16 release",
           config["quantization_config"].where());
  }
  if (config["pruned_heads"].size() > 0) refuse("{} is not implemented", config["pruned_heads"].where());
  if (config["per_layer_config"].size() > 0)
    refuse("{} is not implemented", config["per_layer_config"].where());
  if (!config.get_bool("is_causal", true))
    refuse("{}: weft's attention is always causal", config["is_causal"].where());
  // A null means "derive it" for a few sizes. For these it would quietly become the family's default.
  for (const char* key :
       {"vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
        "max_position_embeddings", "n_embd", "n_layer", "n_head", "n_positions"}) {
    if (config.has_null(key)) refuse("{} is null; give it a whole number", config[key].where());
  }

  model::DecoderConfig model = family.read(config, family.defaults);
  model.family = family.model_type;
  model.vocab_size = size_setting(config, "vocab_size", family.defaults.vocab_size, kMaxVocabulary);
  read_padding_token(config, model);
  const Json end = config["eos_token_id"];
  for (const Json& id : end.is_number() ? std::vector{end} : end.items()) {
    model.end_tokens.push_back(static_cast<int32_t>(id.as_int()));
  }
  return model;
}

std::vector<std::string> config_keys(const Json& config) {
  const Family& family = family_of(config);
  std::istringstream words(fmt::format("{} {} {}", family.own_keys, kCommonKeys,
                                       family.defaults.rope_theta > 0 ? kLlamaLikeKeys : ""));
  std::vector<std::string> keys;
  for (std::string key; words >> key;) keys.push_back(key);
  return keys;
}

double default_rope_theta(const Json& config) { return family_of(config).defaults.rope_theta; }

std::string describe_shape(const model::DecoderConfig& model) {
  const model::AttentionSpec& attention = model.blocks.front().attention;
  const auto dense = std::ranges::find(model.blocks, nullptr, &model::BlockSpec::moe);
  const model::MlpSpec& mlp = (dense == model.blocks.end() ? model.blocks.front() : *dense).one_mlp();
  std::string shape = fmt::format(
      "{}, {}, hidden size {}, intermediate size {}, {} query and {} of {}, {} ids", model.family,
      count_of(model.layers(), "layer"), model.hidden_size, mlp.intermediate_size, attention.heads,
      count_of(attention.kv_heads, "key/value head"), attention.head_dim, model.vocab_size);
  if (model.learned_positions()) shape += fmt::format(", {} positions", model.max_positions);
  if (const model::MoESpec* moe = model.moe()) {
    shape += fmt::format(", {} of size {} in the layers", count_of(moe->count, "expert"),
                         moe->expert.intermediate_size);
    for (int i = 0; i < model.layers(); ++i)
      shape += model.blocks[i].moe() != nullptr ? fmt::format(" {}", i) : "";
  }
  if (attention.qkv_bias) shape += ", attention biases";
  if (mlp.bias) shape += ", MLP biases";
  return shape + (model.tied_head ? ", tied head" : "");
}

Json exported_config(const Json& config, DType dtype) {
  const Family& family = family_of(config);
  const double theta = family.defaults.rope_theta;
  Json result = theta > 0 ? with_both_rope_spellings(config, theta) : config;
  const char* type = dtype == DType::fp32 ? "float32" : dtype == DType::bf16 ? "bfloat16" : "float16";
  result.set("architectures", Json::array().push(family.architecture));
  // llama.cpp's converter knows GPT-2's context only by its old name.
  if (family.model_type == "gpt2") result.set("n_ctx", read_decoder_config(config).max_positions);
  return result.set("dtype", type).set("torch_dtype", type);
}

}  // namespace weft::hf
