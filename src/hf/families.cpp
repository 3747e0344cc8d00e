#include "hf/families.hpp"

#include <algorithm>

#include "base/strings.hpp"
#include "hf/config_reader.hpp"
#include "hf/quantized_weights.hpp"
#include "hf/rope_config.hpp"

// Each `model_type` with its class in `transformers`. Its family's file defines read_TYPE.
#define WEFT_FAMILIES(ROW)                        \
  ROW(gpt2, "GPT2LMHeadModel")                    \
  ROW(llama, "LlamaForCausalLM")                  \
  ROW(mistral, "MistralForCausalLM")              \
  ROW(qwen2, "Qwen2ForCausalLM")                  \
  ROW(qwen3, "Qwen3ForCausalLM")                  \
  ROW(mixtral, "MixtralForCausalLM")              \
  ROW(qwen3_moe, "Qwen3MoeForCausalLM")           \
  ROW(smollm3, "SmolLM3ForCausalLM")              \
  ROW(granite, "GraniteForCausalLM")              \
  ROW(phi3, "Phi3ForCausalLM")                    \
  ROW(olmo2, "Olmo2ForCausalLM")                  \
  ROW(olmo3, "Olmo3ForCausalLM")                  \
  ROW(gemma2, "Gemma2ForCausalLM")                \
  ROW(gemma3_text, "Gemma3ForCausalLM")           \
  ROW(gemma3, "Gemma3ForConditionalGeneration")   \
  ROW(gemma4_text, "Gemma4ForCausalLM")           \
  ROW(gemma4, "Gemma4ForConditionalGeneration")   \
  ROW(gpt_oss, "GptOssForCausalLM")               \
  ROW(deepseek_v3, "DeepseekV3ForCausalLM")       \
  ROW(glm4_moe, "Glm4MoeForCausalLM")             \
  ROW(qwen3_5_text, "Qwen3_5ForCausalLM")         \
  ROW(qwen3_5, "Qwen3_5ForConditionalGeneration") \
  ROW(qwen3_5_moe_text, "Qwen3_5MoeForCausalLM")  \
  ROW(qwen3_5_moe, "Qwen3_5MoeForConditionalGeneration")

namespace weft::hf {

#define WEFT_DECLARE_READER(type, class_name) Architecture read_##type(ConfigReader& config);
WEFT_FAMILIES(WEFT_DECLARE_READER)

namespace {

struct Family {
  std::string_view model_type;
  std::string_view class_name;
  Architecture (*read)(ConfigReader&);
};

#define WEFT_FAMILY(type, class_name) {#type, class_name, read_##type},
constexpr Family kFamilies[] = {WEFT_FAMILIES(WEFT_FAMILY)};

const Family& family_named(const Json& type) {
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    if (family.model_type == type.as_string()) return family;
    known.emplace_back(family.model_type);
  }
  refuse("{}: \"{}\" is not a family that weft trains; use {}", type.where(), type.as_string(),
         list_choices(known));
}

void refuse_in_any_family(const Json& config) {
  if (config["pruned_heads"].size() > 0) refuse("{} is not implemented", config["pruned_heads"].where());
  if (!config.get_bool("is_causal", true))
    refuse("{}: weft's attention is always causal", config["is_causal"].where());
  // A null means "derive it" for a few sizes. For these it would quietly become the family's default.
  for (const char* key :
       {"vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
        "max_position_embeddings", "n_embd", "n_layer", "n_head", "n_positions"}) {
    if (config.has_null(key)) refuse("{} is null; give it a whole number", config[key].where());
  }
}

// These name every member of a spec, so that a new one does not compile until it is described or left out.
std::string describe_norm(const std::optional<model::NormSpec>& spec, std::string_view place,
                          bool usual = false) {
  if (!spec) return usual ? fmt::format(", no norm {}", place) : "";
  const auto& [name, epsilon, layer_norm, gain_offset, names_tensor] = *spec;
  return usual && !layer_norm ? "" : fmt::format(", {} {}", layer_norm ? "LayerNorm" : "RMSNorm", place);
}

std::string describe_attention(const model::AttentionSpec& spec) {
  const auto& [qkv, out, heads, kv_heads, head_dim, scale, sliding_window, rope, dropout, qkv_bias, out_bias,
               query_norm, key_norm, norms_span_heads, value_norm, soft_cap, sinks, output_gate, kv_lender,
               lends_kv, latent] = spec;
  std::string text =
      fmt::format("{} query and {} of {}", heads, count_of(kv_heads, "key/value head"), head_dim);
  for (const auto& [is_so, words] : {std::pair{spec.is_fused(), ", fused QKV"},
                                     {qkv.size() == 2 && !latent, ", values from K"},
                                     {kv_lender.has_value(), ", shared K and V"},
                                     {qkv_bias, ", QKV bias"},
                                     {out_bias, ", output bias"},
                                     {!sinks.empty(), ", sinks"},
                                     {output_gate, ", output gate"}})
    text += is_so ? words : "";
  if (latent) {
    const auto& [query, kv, rotated_dim, value_dim] = *latent;
    text += fmt::format(" ({} rotated), values of {}, latents of {} and {}", rotated_dim, value_dim,
                        query ? query->rank : 0, kv.rank);
  }
  return text + describe_norm(query_norm, norms_span_heads ? "on all of Q" : "on Q") +
         describe_norm(key_norm, "on K") + describe_norm(value_norm, "on V");
}

std::string describe_delta_net(const model::DeltaNetSpec& spec) {
  const auto& [name, key_heads, value_heads, key_dim, value_dim, conv_taps, norm_epsilon] = spec;
  return fmt::format("delta net with {} of {}, {} of {} and {}", count_of(key_heads, "key head"), key_dim,
                     count_of(value_heads, "value head"), value_dim, count_of(conv_taps, "tap"));
}

std::string describe_mlp(const model::MlpSpec& spec) {
  const auto& [gate, up, down, intermediate_size, activation, bias] = spec;
  return fmt::format("{} of size {}{}", gate ? "gated MLP" : "MLP", intermediate_size,
                     bias ? " with biases" : "");
}

std::string describe_mlp(const model::MoESpec& spec) {
  const auto& [router, experts, expert, count, top_k, normalizes, aux_loss_coefficient, has_aux_loss,
               router_bias, logit_scale, sigmoid, groups, top_groups, weight_scale, choice_bias,
               expert_scales, before_router, before_experts, shared] = spec;
  return fmt::format("{}, each a {}{}", count_of(count, "expert"), describe_mlp(expert),
                     shared ? ", beside a " + describe_mlp(shared->mlp) : "");
}

std::string describe_block(const model::BlockSpec& spec) {
  const auto& [attention, mlp, before_attention, after_attention, before_mlp, after_mlp, dropout,
               branch_scale, delta_net, layer_input, output_scale] = spec;
  return (delta_net ? describe_delta_net(*delta_net) : describe_attention(attention)) + ", " +
         std::visit([](const auto& kind) { return describe_mlp(kind); }, mlp) +
         describe_norm(before_attention, "before attention", true) +
         describe_norm(after_attention, "after attention") +
         describe_norm(before_mlp, "before the MLP", true) + describe_norm(after_mlp, "after the MLP");
}

}  // namespace

void Architecture::keep_layers(int count) {
  const std::string blocks = decoder.names.blocks.substr(tensors.base_prefix.size());
  for (; decoder.layers() > count; decoder.blocks.pop_back())
    tensors.ignored.push_back(fmt::format("{}.{}.", blocks, decoder.layers() - 1));
}

Architecture read_architecture(const Json& config) {
  const Family& family = family_named(config.at("model_type"));
  for (const Json& part : {without_quantization(config), config[kTextConfig]}) refuse_in_any_family(part);
  ConfigReader reader(config);
  Architecture result = family.read(reader);
  model::DecoderConfig& model = result.decoder;
  model.family = family.model_type;
  if (const Json by_layer = text_setting(config, "per_layer_config");
      by_layer.size() > 0 && !reader.keys().contains("per_layer_config"))
    refuse("{} is not implemented", by_layer.where());
  const Json end = text_setting(reader.accept("eos_token_id"), "eos_token_id");
  for (const Json& id : end.is_number() ? std::vector{end} : end.items())
    model.end_tokens.push_back(static_cast<int32_t>(id.as_int()));
  // These matter to whoever loads an export.
  for (const char* key : {"bos_token_id", "pad_token_id", "use_cache"}) reader.accept(key);
  if (model.tied_head)
    result.tensors.tied[model.names.token_embedding + ".weight"] = model.names.head + ".weight";
  result.shape.insert(0, describe_shape(model));
  result.keys = reader.keys();
  return result;
}

Json text_setting(const Json& config, std::string_view key) {
  return config.has(key) ? config[key] : config[kTextConfig][key];
}

Json with_vocab_size(Json config, int64_t ids) {
  const model::DecoderConfig model = read_decoder_config(config);
  Json text = model.names.is_wrapped ? config[kTextConfig] : config;
  text.set("vocab_size", ids);
  if (model.layer_inputs && model.layer_inputs->vocab_size < ids) text.set(kLayerInputIds, ids);
  return model.names.is_wrapped ? config.set(kTextConfig, text) : text;
}

std::string describe_shape(const model::DecoderConfig& model) {
  std::string shape =
      fmt::format("{}, {}, hidden size {}, {} ids{}", model.family, count_of(model.layers(), "layer"),
                  model.hidden_size, model.vocab_size, model.tied_head ? ", tied head" : "");
  if (model.learned_positions()) shape += fmt::format(", {} positions", model.max_positions);
  if (const auto& inputs = model.layer_inputs)
    shape += fmt::format(", per-layer inputs of {} for {} ids", inputs->width, inputs->vocab_size);
  if (model.input_major_weights) shape += ", matrices as [in, out]";
  shape += describe_norm(model.final_norm, "at the end", true);
  std::map<std::string, std::string> layers_by_kind;
  for (int i = 0; i < model.layers(); ++i)
    layers_by_kind[describe_block(model.blocks[i])] += fmt::format(" {}", i);
  for (const auto& [kind, layers] : layers_by_kind)
    shape += fmt::format("; {}{}", layers_by_kind.size() > 1 ? "in layers" + layers + ": " : "", kind);
  return shape;
}

Json exported_config(Json config, const Architecture& architecture, DType dtype) {
  // Older readers of LongRoPE refuse any further key, and wrapped configs have only ever had the new
  // spelling.
  if (const double theta = architecture.default_rope_theta;
      theta > 0 && !architecture.decoder.names.is_wrapped && !rope_settings(config).has("long_factor"))
    config = with_both_rope_spellings(config, theta);
  config.set("architectures", Json::array().push(family_named(config["model_type"]).class_name));
  for (const std::string& key : architecture.exported_keys.keys())
    config.set(key, architecture.exported_keys[key]);
  const char* type = dtype == DType::fp32 ? "float32" : dtype == DType::bf16 ? "bfloat16" : "float16";
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config[kTextConfig].has(key)) config.set(kTextConfig, config[kTextConfig].set(key, type));
  }
  return config.set("dtype", type).set("torch_dtype", type);
}

}  // namespace weft::hf
