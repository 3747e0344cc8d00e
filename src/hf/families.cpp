#include "hf/families.hpp"

#include <algorithm>

#include "base/strings.hpp"
#include "hf/config_reader.hpp"
#include "hf/rope_config.hpp"

// Each `model_type` with its class in `transformers`. families/TYPE.cpp defines read_TYPE.
#define WEFT_FAMILIES(ROW)           \
  ROW(gpt2, "GPT2LMHeadModel")       \
  ROW(llama, "LlamaForCausalLM")     \
  ROW(mistral, "MistralForCausalLM") \
  ROW(qwen2, "Qwen2ForCausalLM")     \
  ROW(qwen3, "Qwen3ForCausalLM")     \
  ROW(mixtral, "MixtralForCausalLM") \
  ROW(qwen3_moe, "Qwen3MoeForCausalLM")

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
  if (config.has("quantization_config")) {
    refuse("{}: quantized models are not implemented; use the model's fp32, bf16 or fp16 release",
           config["quantization_config"].where());
  }
  for (const char* key : {"pruned_heads", "per_layer_config"}) {
    if (config[key].size() > 0) refuse("{} is not implemented", config[key].where());
  }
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
  const auto& [name, epsilon, layer_norm] = *spec;
  return usual && !layer_norm ? "" : fmt::format(", {} {}", layer_norm ? "LayerNorm" : "RMSNorm", place);
}

std::string describe_attention(const model::AttentionSpec& spec) {
  const auto& [qkv, out, heads, kv_heads, head_dim, scale, sliding_window, rope, dropout, qkv_bias, out_bias,
               query_norm, key_norm] = spec;
  return fmt::format("{} query and {} of {}{}{}{}{}{}", heads, count_of(kv_heads, "key/value head"), head_dim,
                     qkv.size() == 1 ? ", fused QKV" : "", qkv_bias ? ", QKV bias" : "",
                     out_bias ? ", output bias" : "", describe_norm(query_norm, "on Q"),
                     describe_norm(key_norm, "on K"));
}

std::string describe_mlp(const model::MlpSpec& spec) {
  const auto& [gate, up, down, intermediate_size, activation, bias] = spec;
  return fmt::format("{} of size {}{}", gate ? "gated MLP" : "MLP", intermediate_size,
                     bias ? " with biases" : "");
}

std::string describe_mlp(const model::MoESpec& spec) {
  const auto& [router, experts, expert, count, top_k, normalizes, aux_loss_coefficient] = spec;
  return fmt::format("{}, each a {}", count_of(count, "expert"), describe_mlp(expert));
}

std::string describe_block(const model::BlockSpec& spec) {
  const auto& [attention, mlp, before_attention, after_attention, before_mlp, after_mlp, dropout] = spec;
  return describe_attention(attention) + ", " +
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
  refuse_in_any_family(config);
  ConfigReader reader(config);
  Architecture result = family.read(reader);
  model::DecoderConfig& model = result.decoder;
  model.family = family.model_type;
  const Json end = reader["eos_token_id"];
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

std::string describe_shape(const model::DecoderConfig& model) {
  std::string shape =
      fmt::format("{}, {}, hidden size {}, {} ids{}", model.family, count_of(model.layers(), "layer"),
                  model.hidden_size, model.vocab_size, model.tied_head ? ", tied head" : "");
  if (model.learned_positions()) shape += fmt::format(", {} positions", model.max_positions);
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
  if (const double theta = architecture.default_rope_theta; theta > 0)
    config = with_both_rope_spellings(config, theta);
  config.set("architectures", Json::array().push(family_named(config["model_type"]).class_name));
  for (const std::string& key : architecture.exported_keys.keys())
    config.set(key, architecture.exported_keys[key]);
  const char* type = dtype == DType::fp32 ? "float32" : dtype == DType::bf16 ? "bfloat16" : "float16";
  return config.set("dtype", type).set("torch_dtype", type);
}

}  // namespace weft::hf
