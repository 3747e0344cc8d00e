// Mixtral: Mistral with a MoE in every layer.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_mixtral(ConfigReader& config) {
  if (config.number("router_jitter_noise", 0) != 0)
    refuse("{} is not implemented; set it to 0", config["router_jitter_noise"].where());
  Architecture result = read_llama_like(config, {.intermediate_size = 14336,
                                                 .kv_heads = 8,
                                                 .max_positions = 131072,
                                                 .norm_epsilon = 1e-5,
                                                 .rope_theta = 1e6});
  read_sliding_window(config, 0, result.decoder);
  model::MoESpec moe = read_moe(config, result.decoder, "num_local_experts", 8, 2);
  moe.router = "block_sparse_moe.gate";
  moe.experts = "block_sparse_moe.experts";
  moe.expert.gate = "w1";
  moe.expert.up = "w3";
  moe.expert.down = "w2";
  for (model::BlockSpec& block : result.decoder.blocks) block.mlp = moe;
  result.tensors.also_imported = {stacked_experts(moe, "mlp"), stacked_experts(moe, "block_sparse_moe")};
  return result;
}

}  // namespace weft::hf
