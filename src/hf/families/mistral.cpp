// Mistral: Llama with a sliding window in every layer.
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_mistral(ConfigReader& config) {
  if (const Json types = config.json()["layer_types"]; !types.is_null())
    refuse("{} makes this a Ministral model, which is not implemented", types.where());
  Architecture result =
      read_llama_like(config, {.intermediate_size = 14336, .kv_heads = 8, .max_positions = 131072});
  read_sliding_window(config, 4096, result.decoder);
  return result;
}

}  // namespace weft::hf
