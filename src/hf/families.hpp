// What a Hugging Face config.json means, with the defaults and arithmetic of `transformers` 5.17. Each family
// has a file in families/, and each of its types a row in families.cpp.
#pragma once

#include <set>
#include <string>

#include "base/json.hpp"
#include "hf/tensor_map.hpp"
#include "model/config.hpp"

namespace weft::hf {

// Where a wrapped config, which has other towers too, keeps its language model.
constexpr const char* kTextConfig = "text_config";
// Gemma 4's second table, which grows with the vocabulary.
constexpr const char *kLayerInputIds = "vocab_size_per_layer_input",
                     *kLayerInputWidth = "hidden_size_per_layer_input";

struct Architecture {
  model::DecoderConfig decoder;
  TensorMap tensors;
  double default_rope_theta = 0;     // 0 unless one set of RoPE settings serves all layers.
  Json exported_keys;                // What an export adds to the config.
  std::string shape;                 // `describe_shape`, and then any sizes that the family has put here.
  std::set<std::string> keys;        // Those that the family reads, whether the config has them or not.
  std::vector<std::string> notes{};  // For the start of a run.

  // Drops the later blocks, whose stored tensors are then passed over in silence.
  void keep_layers(int count);
};

// Refuses, by name, any setting that changes the arithmetic in a way that weft does not implement.
Architecture read_architecture(const Json& config);
inline model::DecoderConfig read_decoder_config(const Json& config) {
  return read_architecture(config).decoder;
}

// A value at the top of the config, or else in its text_config.
Json text_setting(const Json& config, std::string_view key);
Json with_vocab_size(Json config, int64_t ids);

// In words. Two models of a family that have the same description have tensors of the same shapes.
std::string describe_shape(const model::DecoderConfig& model);

// The config.json of an export, whose weights are stored as `dtype`.
Json exported_config(Json config, const Architecture& architecture, DType dtype);

}  // namespace weft::hf
