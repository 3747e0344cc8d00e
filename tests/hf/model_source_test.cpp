// A model's config, tokenizer and generation settings, as a run's edits leave them.
#include "hf/model_source.hpp"

#include <gtest/gtest.h>

#include "support/scratch.hpp"
#include "support/tiny_models.hpp"

namespace weft {
namespace {

Json document_of(const hf::ModelSource& model, const char* name) {
  return Json::parse(hf::model_documents(model).at(name), name);
}

TEST(ModelSource, an_override_reaches_the_documents_and_the_first_config_is_kept) {
  const test::Scratch scratch;
  scratch.write("config.json", test::tiny_config("llama", R"({"eos_token_id": 1})").dump());
  scratch.write(hf::kGenerationFile, R"({"eos_token_id": 1, "top_k": 5})");
  const auto model = hf::ModelSource::from_config(scratch.path(), {.overrides = {{"eos_token_id", "2"}}});
  EXPECT_EQ(model.config().end_tokens, std::vector{2});
  EXPECT_EQ(document_of(model, "config.json").get_int("eos_token_id"), 2);
  EXPECT_EQ(document_of(model, "config_before_override.json").get_int("eos_token_id"), 1);
  EXPECT_EQ(document_of(model, hf::kGenerationFile).dump(), R"({"eos_token_id":2,"top_k":5})");
}

TEST(ModelSource, a_tokenizer_that_cannot_be_read_is_refused_only_when_needed) {
  const test::Scratch scratch;
  scratch.write("config.json", test::tiny_config("llama").dump());
  scratch.write("tokenizer.json", "{");
  const auto model = hf::ModelSource::from_config(scratch.path());
  EXPECT_EQ(hf::companion_files(model).at("tokenizer.json"), "{");
  test::expect_refusal([&] { model.tokenizer(); }, "not valid JSON");
  EXPECT_NE(hf::ModelSource::from_config(scratch.path(), {.tokenizer = "bytes"}).tokenizer(), nullptr);
}

TEST(GenerationConfig, stops_at_the_end_of_a_turn_and_otherwise_keeps_its_text) {
  hf::GenerationConfig generation{.file = R"({ "eos_token_id": 1 })"};
  generation.stop_at(1, {});
  EXPECT_EQ(generation.file, R"({ "eos_token_id": 1 })");
  generation.stop_at(7, {});
  EXPECT_EQ(generation.settings({}).dump(), R"({"eos_token_id":[7,1]})");
}

}  // namespace
}  // namespace weft
