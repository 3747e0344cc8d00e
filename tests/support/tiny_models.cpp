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

const std::map<std::string, std::string>& family_configs() {
  static const std::map<std::string, std::string> configs{
#include "family_configs.inc"
  };
  return configs;
}

}  // namespace

std::vector<std::string> tiny_families() {
  std::vector<std::string> families;
  for (const auto& [family, config] : family_configs()) families.push_back(family);
  return families;
}

Json tiny_config(const std::string& family, const std::string& changes) {
  Json config = Json::parse(family_configs().at(family), "test config");
  const Json changed = Json::parse(changes, "test config");
  const bool is_wrapped = config.has("text_config");
  Json text = is_wrapped ? config["text_config"] : config;
  for (const std::string& key : changed.keys()) text.set(key, changed[key]);
  return is_wrapped ? config.set("text_config", text) : text;
}

Json fp8_config(const std::string& family) {
  if (family == "gpt2") return tiny_config(family, R"({"n_embd": 32, "n_head": 2, "n_inner": 64})");
  return tiny_config(family, R"({"hidden_size": 32, "intermediate_size": 64, "moe_intermediate_size": 32,
      "head_dim": 16, "num_attention_heads": 4, "num_key_value_heads": 2})");
}

std::unique_ptr<io::Corpus> random_documents() { return std::make_unique<RandomDocuments>(); }

}  // namespace weft::test
