// What the traces find, against closed forms that are written here from the papers.
#include "model/trace/layer_traces.hpp"

#include <gtest/gtest.h>

#include "base/json.hpp"
#include "hf/families.hpp"

namespace weft {
namespace {

model::DecoderConfig traced_model(const char* json) {
  return hf::read_decoder_config(Json::parse(json, "a test"));
}

// Query by query, with its own key as half.
double counted_keys(int64_t window, int64_t seq_len) {
  double keys = 0;
  for (int64_t query = 0; query < seq_len; ++query)
    keys += std::min(static_cast<double>(query) + 0.5, static_cast<double>(window));
  return keys / static_cast<double>(seq_len);
}

TEST(LayerTraces, gpt2_needs_six_flops_for_each_weight_and_half_of_attention) {
  model::LayerTraces traces(
      traced_model(R"({"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": true})"));
  EXPECT_EQ(traces.flops_per_token(256).total(),
            6.0 * (12 * 12 * 768 * 768 + 50257 * 768) + 6.0 * 12 * 768 * 256);
  EXPECT_EQ(traces.kind_of(11), traces.kind_of(0));
}

TEST(LayerTraces, a_sliding_window_counts_the_keys_that_queries_see) {
  model::LayerTraces traces(traced_model(R"({"model_type": "mistral", "sliding_window": 4096})"));
  const double weights = 32.0 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336) + 32000.0 * 4096;
  for (const int64_t seq_len : {1024, 8192, 32768})
    EXPECT_DOUBLE_EQ(traces.flops_per_token(seq_len).total(),
                     6 * weights + 12.0 * 32 * 4096 * counted_keys(4096, seq_len));
}

TEST(LayerTraces, each_layer_counts_as_its_own_kind) {
  model::LayerTraces traces(
      traced_model(R"({"model_type": "qwen3_moe", "num_hidden_layers": 5, "mlp_only_layers": [0, 3]})"));
  const double attention = 2048 * (2 * 2048 + 2 * 256), dense = 3 * 2048 * 6144;
  const double router = 128 * 2048, expert = 3 * 2048 * 768;
  EXPECT_EQ(traces.flops_per_token(512).blocks,
            6 * (5 * attention + 2 * dense + 3 * (router + 8 * expert)) + 6.0 * 5 * 2048 * 512);

  const model::LayerTrace& moe = traces.on({.ep = 4})[traces.kind_of(1)];
  EXPECT_EQ(moe.size.experts, 32 * expert);
  EXPECT_EQ(moe.size.dense, attention + router + 2 * 2048 + 2 * 64);
}

TEST(LayerTraces, megatron_sums_a_block_twice_in_each_direction) {
  model::LayerTraces traces(traced_model(R"({"model_type": "llama"})"));
  const model::LayerTrace& block =
      traces.on({.tp = 4}, {.plan = parallel::tensor_plan_named("megatron")})[traces.kind_of(0)];
  for (const model::CallLog* pass : {&block.forward, &block.input_backward}) {
    double sent = 0;
    for (const auto& call : *pass) {
      if (const auto* transfer = std::get_if<model::TracedTransfer>(&call)) sent += transfer->sent_bytes;
    }
    // A ring all-reduce sends 2·(n − 1)/n of its tensor.
    EXPECT_EQ(sent / block.tokens, 2 * 1.5 * 4096 * 4);
  }
}

}  // namespace
}  // namespace weft
