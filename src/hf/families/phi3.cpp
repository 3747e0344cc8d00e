// Phi-3 and Phi-4: Llama with fused projections, and perhaps partial RoPE and LongRoPE.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_phi3(ConfigReader& config) {
  Architecture result = read_llama_like(config, {.vocab_size = 32064,
                                                 .hidden_size = 3072,
                                                 .intermediate_size = 8192,
                                                 .max_positions = 4096,
                                                 .norm_epsilon = 1e-5,
                                                 .rotated_share = 1,
                                                 .padding_token = 32000});
  model::DecoderConfig& model = result.decoder;
  // The family has a default for this key at the top, where it wins.
  const char* trained = "original_max_position_embeddings";
  model.ropes = {read_rope(Json(config.json()).set(trained, config.size(trained, 4096, INT32_MAX)),
                           rope_settings(config.json()), model.blocks.front().attention.head_dim,
                           model.max_positions, {config.positive("rope_theta", 10000), 1})};
  read_sliding_window(config, 0, model);
  for (model::BlockSpec& block : model.blocks) {
    block.attention.qkv = {"self_attn.qkv_proj"};
    auto& mlp = std::get<model::MlpSpec>(block.mlp);
    mlp.gate = mlp.up = "mlp.gate_up_proj";
    block.residual_dropout = config.rate("resid_pdrop", 0);
  }
  if (config.json().get_double("embd_pdrop", 0) != 0)
    result.notes.emplace_back("embd_pdrop is not applied, as in transformers");
  return result;
}

}  // namespace weft::hf
