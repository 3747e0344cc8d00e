// Qwen3-MoE: Qwen3's attention, with a MoE in some or all of the layers.
#include <algorithm>

#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_qwen3_moe(ConfigReader& config) {
  Architecture result = read_llama_like(config, {.vocab_size = 151936,
                                                 .hidden_size = 2048,
                                                 .intermediate_size = 6144,
                                                 .layers = 24,
                                                 .kv_heads = 4,
                                                 .max_positions = 32768});
  model::DecoderConfig& model = result.decoder;
  read_attention_bias(config, model);
  add_qk_norms(model);
  read_sliding_window(config, 4096, model, config.flag("use_sliding_window", false));
  model::MoESpec moe = read_moe(config, model, "num_experts", 128, 8);
  const int64_t dense_size = moe.expert.intermediate_size;
  moe.expert.intermediate_size = config.size("moe_intermediate_size", 768, kMaxHiddenSize);
  moe.normalizes = config.flag("norm_topk_prob", false);
  model.unused_moe = moe;
  const int64_t period = config.size("decoder_sparse_step", 1, kMaxLayers);
  const std::vector<Json> mlp_only = config["mlp_only_layers"].items();
  for (int i = 0; i < model.layers(); ++i) {
    if ((i + 1) % period == 0 && std::ranges::find(mlp_only, i, &Json::as_int) == mlp_only.end())
      model.blocks[i].mlp = moe;
  }
  result.tensors.also_imported = {stacked_experts(moe, "mlp")};
  // These are fixed even if no layer uses them, so that an override of one is refused rather than idle.
  result.shape = fmt::format("; intermediate_size {}, moe_intermediate_size {}, num_experts {}", dense_size,
                             moe.expert.intermediate_size, moe.count);
  return result;
}

}  // namespace weft::hf
