// Gemma 4: two shapes of attention, and perhaps shared keys, per-layer inputs, and experts beside the MLP.
#include <cmath>

#include "base/strings.hpp"
#include "core/ops/attention.hpp"
#include "hf/families/gemma.hpp"

namespace weft::hf {
namespace {

// Published configs give the full layers' sizes once, and `transformers` saves them by layer.
void read_gemma4_heads(ConfigReader& config, const std::vector<bool>& full, model::DecoderConfig& model) {
  const bool keys_are_values = config.flag("attention_k_eq_v", false);
  const Json by_layer = config["per_layer_config"];
  std::map<int64_t, Json> entries;
  for (const std::string& key : by_layer.keys()) {
    const std::optional<int64_t> layer = parse_number<int64_t>(key);
    if (!layer || *layer < 0 || *layer >= model.layers()) refuse("{} names no layer", by_layer[key].where());
    for (const std::string& setting : (entries[*layer] = by_layer[key]).keys()) {
      if (setting != "head_dim" && setting != "num_key_value_heads")
        refuse("{} is not implemented", by_layer[key][setting].where());
    }
  }
  for (int i = 0; i < model.layers(); ++i) {
    model::AttentionSpec& attention = model.blocks[i].attention;
    ConfigReader own(entries[i]);
    int64_t head_dim = own.size("head_dim", attention.head_dim, kMostHeadDim),
            kv_heads = own.size("num_key_value_heads", attention.kv_heads, kMaxHeads);
    if (full[i] && by_layer.is_null()) {
      head_dim = config.size("global_head_dim", 512, kMostHeadDim);
      if (keys_are_values) kv_heads = config.size("num_global_key_value_heads", kv_heads, kMaxHeads);
    }
    attention.head_dim = static_cast<int>(head_dim);
    attention.kv_heads = static_cast<int>(kv_heads);
    check_heads(config.json(), attention);
    attention.scale = 1;
    attention.value_norm = {.epsilon = model.final_norm.epsilon, .gain_offset = 1};
    if (full[i] && keys_are_values) attention.qkv.pop_back();
  }
}

void read_gemma4_ropes(ConfigReader& config, const std::vector<bool>& full, model::DecoderConfig& model) {
  const Json proportional =
      Json::object().set("rope_type", "proportional").set("partial_rotary_factor", 0.25);
  std::map<std::pair<bool, int>, int> numbers;
  for (int i = 0; i < model.layers(); ++i) {
    model::AttentionSpec& attention = model.blocks[i].attention;
    const auto [entry, is_new] = numbers.try_emplace({full[i], attention.head_dim}, std::ssize(model.ropes));
    if (is_new)
      model.ropes.push_back(read_rope_of(config, full[i], attention.head_dim, model.max_positions, nullptr,
                                         full[i] ? 1e6 : 1e4, full[i] ? proportional : Json()));
    attention.rope = entry->second;
  }
}

void read_shared_keys(ConfigReader& config, const std::vector<bool>& full, Architecture& architecture) {
  model::DecoderConfig& model = architecture.decoder;
  const char* key = "num_kv_shared_layers";
  const bool doubles = config.flag("use_double_wide_mlp", false);
  const int64_t first =
      model.layers() - (config.integer(key, 0) == 0 ? 0 : config.size(key, 0, model.layers()));
  for (int64_t i = first; i < model.layers(); ++i) {
    model::AttentionSpec& attention = model.blocks[i].attention;
    int lender = static_cast<int>(first) - 1;
    while (lender >= 0 && full[lender] != full[i]) --lender;
    if (lender < 0 || model.blocks[lender].attention.head_dim != attention.head_dim ||
        model.blocks[lender].attention.kv_heads != attention.kv_heads)
      refuse("{} leaves no layer of its type and sizes for layer {} to take its keys from",
             config[key].where(), i);
    model.blocks[lender].attention.lends_kv = true;
    attention.kv_lender = lender;
    attention.qkv.resize(1);
    attention.key_norm = attention.value_norm = std::nullopt;
    if (doubles) std::get<model::MlpSpec>(model.blocks[i].mlp).intermediate_size *= 2;
    for (const char* unused : {"k_proj", "v_proj", "k_norm"})
      architecture.tensors.carried.push_back(
          fmt::format("{}.{}.self_attn.{}.", model.names.blocks, i, unused));
  }
}

void read_layer_inputs(ConfigReader& config, model::DecoderConfig& model) {
  const int64_t ids = config.size(kLayerInputIds, 262144, kMaxVocabulary);
  if (config.accept(kLayerInputWidth).has_null(kLayerInputWidth) || config.integer(kLayerInputWidth, 1) == 0)
    return;
  if (ids < model.vocab_size)
    refuse("{} is {}, but the vocabulary has {} ids", config[kLayerInputIds].where(), ids, model.vocab_size);
  const float epsilon = model.final_norm.epsilon;
  model.layer_inputs = {.table = "model.embed_tokens_per_layer",
                        .projection = "model.per_layer_model_projection",
                        .norm = {"model.per_layer_projection_norm", epsilon},
                        .vocab_size = ids,
                        .slices = model.layers(),
                        .width = config.size(kLayerInputWidth, 256, kMaxHiddenSize / model.layers())};
  for (model::BlockSpec& block : model.blocks)
    block.layer_input = {"per_layer_input_gate",
                         "per_layer_projection",
                         {"post_per_layer_input_norm", epsilon},
                         block.one_mlp().activation};
}

void read_gemma4_experts(ConfigReader& config, Architecture& architecture) {
  if (!config.flag("enable_moe_block", false)) return;
  model::DecoderConfig& model = architecture.decoder;
  for (const char* key : {"num_experts", "top_k_experts", "moe_intermediate_size"})
    config.accept(key).at(key);
  const float epsilon = model.final_norm.epsilon;
  model::MoESpec moe = read_moe(config, model, "num_experts", 0, 0, "top_k_experts");
  refuse_aux_loss(config, moe);
  moe.router = "router.proj";
  moe.experts = "experts";
  moe.expert.intermediate_size = config.size("moe_intermediate_size", 0, kMaxHiddenSize);
  moe.logit_scale = 1 / std::sqrt(static_cast<float>(model.hidden_size));
  moe.expert_scales = "router.per_expert_scale";
  moe.before_router = {.name = "router.scale", .epsilon = epsilon, .names_tensor = true};
  moe.before_experts = {"pre_feedforward_layernorm_2", epsilon};
  for (model::BlockSpec& block : model.blocks) {
    moe.shared = {.mlp = block.one_mlp(),
                  .before = std::exchange(block.before_mlp, {}),
                  .after = model::NormSpec{"post_feedforward_layernorm_1", epsilon},
                  .after_routed = model::NormSpec{"post_feedforward_layernorm_2", epsilon}};
    block.mlp = moe;
  }
  architecture.tensors.exported = stacked_experts(moe);
}

}  // namespace

Architecture read_gemma4_text(ConfigReader& config) {
  Architecture result = read_gemma_like(
      config, {.vocab_size = 262144, .layers = 30, .max_positions = 131072, .rope_theta = 0}, 0);
  model::DecoderConfig& model = result.decoder;
  add_qk_norms(model);
  std::vector<bool> full = read_full_layers(config, model.layers(), "sliding_attention", every_nth_layer(6));
  full.back() = true;
  read_sliding_window(config, 512, model);
  for (int i = 0; i < model.layers(); ++i) {
    if (full[i]) model.blocks[i].attention.sliding_window = 0;
    model.blocks[i].output_scale = "layer_scalar";
  }
  result.tensors.in_fp32 = {".layer_scalar"};
  model.logit_cap = read_soft_cap(config, "final_logit_softcapping", 0);
  read_gemma4_heads(config, full, model);
  read_gemma4_ropes(config, full, model);
  read_shared_keys(config, full, result);
  read_layer_inputs(config, model);
  read_gemma4_experts(config, result);
  return result;
}

Architecture read_gemma4(ConfigReader& config) {
  return read_wrapped(config, {.read_text = read_gemma4_text,
                               .towers = {"model.vision_tower.", "model.audio_tower.", "model.embed_vision.",
                                          "model.embed_audio."}});
}

}  // namespace weft::hf
