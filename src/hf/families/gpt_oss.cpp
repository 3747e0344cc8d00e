// gpt-oss: attention sinks, sliding windows in every other layer, and experts with biases and a clamped
// SwiGLU.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_gpt_oss(ConfigReader& config) {
  Architecture result = read_llama_like(config, {.vocab_size = 201088,
                                                 .hidden_size = 2880,
                                                 .intermediate_size = 2880,
                                                 .layers = 36,
                                                 .heads = 64,
                                                 .kv_heads = 8,
                                                 .head_dim = 64,
                                                 .max_positions = 131072,
                                                 .norm_epsilon = 1e-5,
                                                 .rope_theta = 150000,
                                                 .activation_key = nullptr});
  model::DecoderConfig& model = result.decoder;
  if (rope_settings(config.json()).is_null()) {
    const Json yarn = Json::object()
                          .set("rope_type", "yarn")
                          .set("factor", 32)
                          .set("truncate", false)
                          .set("original_max_position_embeddings", 4096);
    model.ropes = {read_rope(config.json(), yarn, model.blocks.front().attention.head_dim,
                             model.max_positions, {config.positive("rope_theta", 150000)})};
    result.default_rope_theta = 0;  // Spelling the settings out would lose that default.
  }
  read_sliding_window(config, 128, model);
  read_layer_types(config, every_nth_layer(2), model);
  model::MoESpec moe = read_moe(config, model, "num_local_experts", 128, 4);
  moe.router = "mlp.router";
  moe.router_bias = moe.expert.bias = true;
  moe.expert.activation = Activation::clamped_swiglu;
  for (model::BlockSpec& block : model.blocks) {
    block.attention.qkv_bias = block.attention.out_bias = config.flag("attention_bias", true);
    block.attention.sinks = "self_attn.sinks";
    block.mlp = moe;
  }
  using enum StoredForm::Kind;
  result.tensors.exported = stacked_experts(moe);
  result.tensors.forms = {{".experts.gate_up_proj", transposed_alternating},
                          {".experts.down_proj", transposed},
                          {".experts.gate_up_proj_bias", alternating}};

  if (moe.aux_loss_coefficient > 0) {
    result.notes.push_back(
        fmt::format("weft adds the routers' balance loss times the config's router_aux_loss_coef, {}, which "
                    "transformers does not do by "
                    "default; model.override.router_aux_loss_coef sets another, and 0 leaves it out",
                    moe.aux_loss_coefficient));
  }
  for (const auto& [key, fixed] : {std::pair{"swiglu_limit", kSwigluLimit}, {"swiglu_alpha", kSwigluAlpha}}) {
    if (static_cast<float>(config.json().get_double(key, fixed)) != fixed)
      result.notes.push_back(fmt::format("{} is not applied; this family's is always {}", key, fixed));
  }
  return result;
}

}  // namespace weft::hf
