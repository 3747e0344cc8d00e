#include "support/tiny_models.hpp"

#include <map>

#include "base/random.hpp"

namespace weft::test {
namespace {

class RandomDocuments final : public io::Corpus {
 public:
  int64_t token_count() const override { return 100000; }
  int64_t document_count() const override { return 0; }
  std::string description() const override { return "random documents"; }
  std::string identity() const override { return description(); }
  void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> starts_document) const override {
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto position = static_cast<uint32_t>(begin + i);
      ids[i] = static_cast<int32_t>(random_word(subkey(0, "ids"), position) % kTinyVocabulary);
      starts_document[i] = position % 20 == 0 || random_word(subkey(0, "starts"), position) % 16 == 0 ? 1 : 0;
    }
  }
};

void apply(Json& config, const std::string& changes) {
  const Json parsed = Json::parse(changes, "test config");
  for (const std::string& key : parsed.keys()) config.set(key, parsed[key]);
}

}  // namespace

const std::vector<std::string>& tiny_families() {
  static const std::vector<std::string> families{"gpt2",  "llama",   "mistral",  "qwen2",
                                                 "qwen3", "mixtral", "qwen3_moe"};
  return families;
}

Json tiny_config(const std::string& family, const std::string& changes) {
  static const std::map<std::string, std::string> settings{
      {"gpt2", R"({"n_inner": 37, "scale_attn_by_inverse_layer_idx": true})"},
      {"llama", R"({"attention_bias": true, "mlp_bias": true, "attention_dropout": 0.1, "pad_token_id": 3})"},
      {"mistral", R"({"sliding_window": 5, "num_key_value_heads": 1})"},
      {"qwen2", R"({"tie_word_embeddings": true, "use_sliding_window": true, "sliding_window": 4,
                    "max_window_layers": 1, "rope_scaling": {"type": "yarn", "factor": 4.0}})"},
      {"qwen3", R"({"head_dim": 10})"},
      {"mixtral", R"({"num_local_experts": 4, "intermediate_size": 13, "router_aux_loss_coef": 0.1})"},
      {"qwen3_moe", R"({"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 16,
                        "mlp_only_layers": [0], "router_aux_loss_coef": 0.1})"},
  };
  Json config = Json::object().set("model_type", family).set("vocab_size", kTinyVocabulary);
  // Weights this large keep every layer's share of the gradient well above rounding.
  apply(config,
        R"({"hidden_size": 24, "intermediate_size": 37, "num_hidden_layers": 2, "num_attention_heads": 4,
                    "num_key_value_heads": 2, "max_position_embeddings": 50, "initializer_range": 0.2})");
  apply(config, settings.at(family));
  apply(config, changes);
  return config;
}

std::unique_ptr<io::Corpus> random_documents() { return std::make_unique<RandomDocuments>(); }

}  // namespace weft::test
