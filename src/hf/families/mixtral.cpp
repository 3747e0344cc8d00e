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
  const model::MlpSpec& dense = result.decoder.blocks.front().one_mlp();
  const model::MlpSpec expert{.gate = "w1",
                              .up = "w3",
                              .down = "w2",
                              .intermediate_size = dense.intermediate_size,
                              .activation = dense.activation};
  const model::MoESpec moe = read_moe(config, "num_local_experts",
                                      {.router = "block_sparse_moe.gate",
                                       .experts = "block_sparse_moe.experts",
                                       .expert = expert,
                                       .count = 8,
                                       .top_k = 2});
  for (model::BlockSpec& block : result.decoder.blocks) block.mlp = moe;
  result.tensors.also_imported = {stacked_experts(moe, "mlp"), stacked_experts(moe, "block_sparse_moe")};
  return result;
}

}  // namespace weft::hf
