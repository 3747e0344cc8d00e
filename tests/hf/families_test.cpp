// What a config.json means, and what is refused in one.
#include "hf/families.hpp"

#include <gtest/gtest.h>

#include <functional>

#include "support/scratch.hpp"
#include "support/tiny_models.hpp"

namespace weft {
namespace {

TEST(Families, settings_that_change_the_arithmetic_are_refused_by_name) {
  const std::map<std::string, std::string> cases{
      {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "\"dynamic\" is not implemented"},
      {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {R"({"hidden_act": "mish"})", "\"mish\" is not implemented"},
      {R"({"num_key_value_heads": 3})", "use 1, 2 or 4"},
      {R"({"quantization_config": {}})", "quantized"},
      {R"({"model_type": "bert"})", "not a family that weft trains"},
  };
  for (const auto& one : cases) {
    test::expect_refusal([&] { hf::read_decoder_config(test::tiny_config("llama", one.first)); }, one.second);
  }
}

TEST(Families, layer_types_win_over_max_window_layers) {
  const auto windows = [](const char* types) {
    Json config = test::tiny_config(
        "qwen2", R"({"use_sliding_window": true, "sliding_window": 4, "max_window_layers": 1})");
    const model::DecoderConfig model =
        hf::read_decoder_config(config.set("layer_types", Json::parse(types, "types")));
    return std::pair<int, int>(model.blocks[0].attention.sliding_window,
                               model.blocks[1].attention.sliding_window);
  };
  EXPECT_EQ(windows("null"), std::pair(0, 4));
  EXPECT_EQ(windows(R"(["sliding_attention", "full_attention"])"), std::pair(4, 0));
  test::expect_refusal([&] { windows(R"(["full_attention"])"); }, "1 entry for 2 layers");
}

TEST(Families, the_shape_shows_every_change_of_a_tensor_in_any_block) {
  using Block = model::BlockSpec;
  const auto moe = [](Block& block) -> auto& { return std::get<model::MoESpec>(block.mlp); };
  const std::vector<std::function<void(Block&)>> changes{
      [](Block& block) { block.attention.qkv.resize(1); },
      [](Block& block) { block.attention.heads *= 2; },
      [](Block& block) { block.attention.kv_heads *= 2; },
      [](Block& block) { block.attention.head_dim *= 2; },
      [](Block& block) { block.attention.qkv_bias = true; },
      [](Block& block) { block.attention.out_bias = true; },
      [](Block& block) { block.attention.query_norm = block.attention.key_norm = block.before_mlp; },
      [](Block& block) { block.before_attention->layer_norm = true; },
      [](Block& block) { block.before_attention.reset(); },
      [](Block& block) { block.before_mlp.reset(); },
      [](Block& block) { block.after_attention = block.before_attention; },
      [](Block& block) { block.after_mlp = block.before_mlp; },
      [](Block& block) { block.mlp = model::MlpSpec(block.one_mlp()); },
      [&](Block& block) { ++moe(block).count; },
      [&](Block& block) { ++moe(block).expert.intermediate_size; },
      [&](Block& block) { moe(block).expert.gate.reset(); },
      [&](Block& block) { moe(block).expert.bias = true; },
  };
  const model::DecoderConfig mixtral = hf::read_decoder_config(test::tiny_config("mixtral"));
  std::set<std::string> shapes{hf::describe_shape(mixtral)};
  for (size_t i = 0; i < changes.size(); ++i) {
    for (int layer = 0; layer < mixtral.layers(); ++layer) {
      model::DecoderConfig changed = mixtral;
      changes[i](changed.blocks[layer]);
      EXPECT_TRUE(shapes.insert(hf::describe_shape(changed)).second) << "change " << i << ", layer " << layer;
    }
  }
  model::DecoderConfig same = mixtral;
  same.blocks[1].attention.sliding_window = 3;
  moe(same.blocks[1]).top_k = 1;
  EXPECT_EQ(hf::describe_shape(same), hf::describe_shape(mixtral));
}

}  // namespace
}  // namespace weft
