// model.override.
#include "hf/config_override.hpp"

#include <gtest/gtest.h>

#include <array>

#include "support/scratch.hpp"
#include "support/tiny_models.hpp"

namespace weft {
namespace {

// The RoPE settings of an export, which must say the same in both spellings.
Json exported_rope(const std::string& settings, const hf::ConfigOverrides& values) {
  const Json config = hf::overridden_config(test::tiny_config("llama", settings), values);
  const Json exported = hf::exported_config(config, hf::read_architecture(config), DType::fp32);
  EXPECT_EQ(exported["rope_theta"], exported["rope_parameters"]["rope_theta"]);
  EXPECT_EQ(exported["rope_scaling"]["factor"], exported["rope_parameters"]["factor"]);
  return exported["rope_parameters"];
}

TEST(Override, a_rope_setting_wins_in_either_spelling) {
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

Json config_of_type(const char* type) { return Json::object().set("model_type", type); }

TEST(Override, takes_a_key_that_other_values_leave_unread) {
  for (const auto& [type, key, value] :
       std::vector<std::array<const char*, 3>>{{"qwen2", "sliding_window", "8"},
                                               {"qwen3_moe", "sliding_window", "8"},
                                               {"qwen3", "max_window_layers", "1"},
                                               {"gpt2", "n_head", "4"},
                                               {"gpt2", "pad_token_id", "1"},
                                               {"mixtral", "num_local_experts", "8"}}) {
    const Json config = config_of_type(type).set("num_attention_heads", 32).set("num_experts", 8);
    EXPECT_EQ(hf::overridden_config(config, {{key, value}})[key].dump(), value) << type << " " << key;
  }
}

TEST(Override, refuses_a_key_that_is_looked_at_only_to_be_refused) {
  for (const auto& one : std::vector<std::array<const char*, 2>>{{"gpt2", "add_cross_attention"},
                                                                 {"gpt2", "intermediate_size"},
                                                                 {"llama", "is_causal"},
                                                                 {"llama", "partial_RoPE_factor"},
                                                                 {"mistral", "layer_types"},
                                                                 {"mixtral", "num_experts"},
                                                                 {"qwen3_moe", "num_local_experts"}}) {
    test::expect_refusal([&] { hf::overridden_config(config_of_type(one[0]), {{one[1], "null"}}); },
                         "is not a setting");
  }
}

TEST(Override, refuses_a_size_that_no_layer_uses) {
  test::expect_refusal(
      [] { hf::overridden_config(config_of_type("qwen3_moe"), {{"intermediate_size", "8"}}); }, "shape");
}

}  // namespace
}  // namespace weft
