// GPT-2: LayerNorm, learned positions, biases everywhere, and matrices that are [in, out].
#include <cmath>

#include "base/strings.hpp"
#include "hf/family_parts.hpp"

namespace weft::hf {

Architecture read_gpt2(ConfigReader& config) {
  const auto size = [&](const char* key, const char* alias, int64_t fallback, int64_t limit) {
    config.accept(key);
    return config.size(config[alias].is_null() ? key : alias, fallback, limit);
  };
  if (const Json& json = config.json(); json.get_bool("add_cross_attention", false))
    refuse("{} is not implemented; weft trains decoders alone", json["add_cross_attention"].where());
  model::DecoderConfig model;
  model.names = {.token_embedding = "transformer.wte",
                 .blocks = "transformer.h",
                 .head = "lm_head",
                 .position_embedding = "transformer.wpe"};
  model.vocab_size = config.size("vocab_size", 50257, kMaxVocabulary);
  model.hidden_size = size("n_embd", "hidden_size", 768, kMaxHiddenSize);
  model.max_positions = size("n_positions", "max_position_embeddings", 1024, kMaxVocabulary);
  const auto heads = static_cast<int>(size("n_head", "num_attention_heads", 12, kMaxHeads));
  if (model.hidden_size % heads != 0) {
    refuse("{} is {}, which does not divide the hidden size of {}; use {}", config["n_head"].where(), heads,
           model.hidden_size, list_divisors(model.hidden_size));
  }
  const model::AttentionSpec attention{.qkv = {"attn.c_attn"},
                                       .out = "attn.c_proj",
                                       .heads = heads,
                                       .kv_heads = heads,
                                       .head_dim = static_cast<int>(model.hidden_size / heads),
                                       .dropout = config.rate("attn_pdrop", 0.1),
                                       .qkv_bias = true,
                                       .out_bias = true};
  check_heads(config.json(), attention);
  const model::MlpSpec mlp{
      .up = "mlp.c_fc",
      .down = "mlp.c_proj",
      .intermediate_size = config.size("n_inner", 4 * model.hidden_size, 4 * kMaxHiddenSize),
      .activation = read_activation(config, "activation_function", "gelu_new"),
      .bias = true};
  const float epsilon = config.rate("layer_norm_epsilon", 1e-5);
  const auto norm = [&](const char* name) { return model::NormSpec{name, epsilon, true}; };
  model.blocks.assign(size("n_layer", "num_hidden_layers", 12, kMaxLayers),
                      {.attention = attention,
                       .mlp = mlp,
                       .before_attention = norm("ln_1"),
                       .before_mlp = norm("ln_2"),
                       .residual_dropout = config.rate("resid_pdrop", 0.1)});
  model.final_norm = norm("transformer.ln_f");
  const double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(attention.head_dim) : 1;
  const bool by_layer = config.flag("scale_attn_by_inverse_layer_idx", false);
  for (int i = 0; i < model.layers(); ++i)
    model.blocks[i].attention.scale = static_cast<float>(by_layer ? scale / (i + 1) : scale);
  model.input_major_weights = true;
  model.tied_head = config.flag("tie_word_embeddings", true);
  model.embedding_dropout = config.rate("embd_pdrop", 0.1);
  model.init_std = static_cast<float>(config.positive("initializer_range", 0.02));
  model.residual_init_std = static_cast<float>(model.init_std / std::sqrt(2.0 * model.layers()));
  // llama.cpp's converter knows the context only by its old name.
  return {.decoder = model,
          .tensors = {.base_prefix = "transformer.", .ignored = {".attn.bias", ".attn.masked_bias"}},
          .exported_keys = Json::object().set("n_ctx", model.max_positions)};
}

}  // namespace weft::hf
