// model.override, and the examples' configs and layouts.
#include <gtest/gtest.h>

#include <array>

#include "hf/config_override.hpp"
#include "hf/families.hpp"
#include "io/files.hpp"
#include "options/resolve_layout.hpp"
#include "options/run_file.hpp"
#include "support/scratch.hpp"
#include "support/tiny_models.hpp"

namespace weft {
namespace {

// The rotary settings of an export, which must say the same in both spellings.
Json exported_rope(const std::string& settings, const options::ConfigValues& values) {
  const Json config = hf::overridden_config(test::tiny_config("llama", settings), values);
  const Json exported = hf::exported_config(config, hf::read_architecture(config), DType::fp32);
  EXPECT_EQ(exported["rope_theta"], exported["rope_parameters"]["rope_theta"]);
  EXPECT_EQ(exported["rope_scaling"]["factor"], exported["rope_parameters"]["factor"]);
  return exported["rope_parameters"];
}

TEST(Override, a_rotary_setting_wins_in_either_spelling) {
  const auto rope = [](const char* text) { return Json::parse(text, "wanted"); };
  for (const char* settings :
       {R"({"rope_theta": 100.0, "rope_scaling": {"type": "linear", "factor": 2.0}})",
        R"({"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0}})"}) {
    for (const char* key : {"rope_theta", "rope_parameters.rope_theta"}) {
      EXPECT_EQ(exported_rope(settings, {{key, "500"}}).erase("type"),
                rope(R"({"rope_type": "linear", "factor": 2, "rope_theta": 500})"));
    }
    for (const char* key : {"rope_scaling.factor", "rope_parameters.factor"}) {
      const Json changed = exported_rope(settings, {{key, "4"}}).erase("type");
      EXPECT_EQ(changed, rope(R"({"rope_type": "linear", "factor": 4, "rope_theta": 100})"));
      EXPECT_FALSE(changed["factor"].is_int());
    }
    const Json unscaled = rope(R"({"rope_type": "default", "rope_theta": 100})");
    EXPECT_EQ(exported_rope(settings, {{"rope_scaling.type", R"("default")"}}), unscaled);
    EXPECT_EQ(exported_rope(settings, {{"rope_scaling", "null"}}), unscaled);
  }
}

TEST(Override, what_would_be_ignored_or_change_a_shape_is_refused) {
  const std::vector<std::array<std::string, 4>> cases{
      {"llama", "rope_thetta", "5", "did you mean rope_theta?"},
      {"llama", "attn_pdrop", "0.1", "not a setting of a llama model"},
      {"gpt2", "rope_theta", "5", "not a setting of a gpt2 model"},
      {"qwen2", "rope_scaling.facter", "2", "did you mean rope_scaling.factor?"},
      {"llama", "rope_scaling.factor", "2", "not a setting of the rope_type \"default\""},
      {"llama", "rope_scaling.type", R"("dynamic")", "not implemented"},
      {"llama", "hidden_size.x", "2", "hidden_size.x is not a setting"},
      {"llama", "attention_dropout", "2", "model.override (attention_dropout)"},
      {"llama", "hidden_size", "48", "shape"},
      {"llama", "tie_word_embeddings", "true", "shape"},
      {"gpt2", "max_position_embeddings", "64", "shape"},
      {"qwen3_moe", "mlp_only_layers", "[1]", "shape"},
  };
  for (const auto& one : cases)
    test::expect_refusal([&] { hf::overridden_config(test::tiny_config(one[0]), {{one[1], one[2]}}); },
                         one[3]);
}

TEST(Examples, each_model_and_layout_is_accepted_on_its_ranks) {
  for (const auto& [name, ranks] :
       {std::pair{"gpt2-124m", 8}, {"llama3-8b-long", 32}, {"mixtral-8x7b", 64}}) {
    const options::Options options = options::read_run_file(
        std::filesystem::path(WEFT_EXAMPLES) / name / "run.toml", {"train.precision=bf16"});
    const Json config = hf::overridden_config(io::read_json(options.model.config), options.model.override);
    std::vector<int> nodes(ranks);
    for (int rank = 0; rank < ranks; ++rank) nodes[rank] = rank / 8;
    EXPECT_EQ(
        options::plan_layout(options, hf::read_decoder_config(config), nodes, {16384, 1 << 30}).mesh.ranks(),
        ranks);
  }
}

}  // namespace
}  // namespace weft
