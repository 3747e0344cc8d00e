// Model types that overrule the tokenizer class which a folder names.
#include "text/tokenizer/tokenizer_class.hpp"

#include <gtest/gtest.h>

#include "support/toy_tokenizer.hpp"

namespace weft::test {
namespace {

std::shared_ptr<const text::Tokenizer> beside_model(const std::string& model_type, text::TokenizerFiles files,
                                                    std::string_view settings) {
  files["tokenizer_config.json"] = settings;
  return text::tokenizer_from_files(files, "toy", {}, model_type);
}

// Its only merge joins a letter to the first byte of a combining mark.
text::TokenizerFiles vocabulary_with_a_mark() {
  return {{"vocab.json", toy_rules()["model"]["vocab"].set("xÌ", int64_t{kEnd}).dump()},
          {"merges.txt", "x Ì\n"}};
}

TEST(TokenizerClass, phi3_keeps_the_space_after_a_marker) {
  constexpr int32_t kStart = 257, kA = 259, kSpacedA = 263;
  const Json rules = fallback_rules(R"({"normalizer": {"type": "Prepend", "prepend": "▁"}})");
  const auto ids = [&](const std::string& type) {
    return beside_model(type, {{"tokenizer.json", rules.dump()}},
                        R"({"tokenizer_class": "LlamaTokenizer", "legacy": false})")
        ->encode("<s>a");
  };
  EXPECT_EQ(ids("phi3"), (std::vector{kStart, kSpacedA}));
  EXPECT_EQ(ids("llama"), (std::vector{kStart, kA}));
}

TEST(TokenizerClass, some_types_take_the_file_as_it_is) {
  const std::string_view settings = R"({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true})";
  for (const char* type : {"deepseek_v3", "glm4_moe", "granite", "olmo2", "olmo3", "phi3"}) {
    EXPECT_EQ(beside_model(type, {{"tokenizer.json", toy_rules().dump()}}, settings)->encode("c").size(), 1)
        << type;
    EXPECT_EQ(beside_model(type, vocabulary_with_a_mark(), settings)->encode("c").size(), 2) << type;
  }
}

TEST(TokenizerClass, qwen3_5_keeps_marks_with_their_letters) {
  const auto first_id = [](const std::string& type) {
    return beside_model(type, vocabulary_with_a_mark(), R"({"tokenizer_class": "Qwen2Tokenizer"})")
        ->encode("x\u0301")
        .front();
  };
  EXPECT_EQ(first_id("qwen3_5_moe"), kEnd);
  EXPECT_EQ(first_id("qwen3"), 'x');
}

TEST(TokenizerClass, a_qwen3_5_export_is_not_cut_by_the_rules_of_qwen2) {
  const std::string_view settings = R"({"tokenizer_class": "Qwen2Tokenizer"})";
  text::TokenizerFiles own = beside_model("qwen3_5", vocabulary_with_a_mark(), settings)->files();
  EXPECT_EQ(text::make_class_agree(own, "qwen3_5"), "");
  EXPECT_EQ(Json::parse(own.at("tokenizer_config.json"), "export").get_string("tokenizer_class"),
            "PreTrainedTokenizerFast");
  text::TokenizerFiles other = beside_model("qwen3", vocabulary_with_a_mark(), settings)->files();
  EXPECT_NE(text::make_class_agree(other, "qwen3_5").find("any qwen3_5 model"), std::string::npos);
}

}  // namespace
}  // namespace weft::test
