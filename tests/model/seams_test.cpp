// What the decoder lets others change without touching it: the objective, and each layer's spec.
#include <gtest/gtest.h>

#include <cmath>

#include "cpu/cpu_device.hpp"
#include "engine/state_transfer.hpp"
#include "hf/families.hpp"
#include "model/decoder.hpp"
#include "support/tiny_models.hpp"

namespace weft::model {
namespace {

constexpr int64_t kTokens = 9;

struct OneRank {
  std::unique_ptr<Device> device = make_cpu_device(1);
  parallel::Mesh mesh{{}, 0, nullptr};
  Decoder decoder;
  std::vector<MicroBatch> batch{
      {{.ids = {3, 1, 4, 1, 5, 9, 2, 6, 5}, .targets = {1, 4, 1, 5, 9, 2, 6, 5, 3}}}};

  explicit OneRank(const DecoderConfig& config) : decoder(*device, mesh, config, {.seq_len = kTokens}, {}) {
    engine::draw_fresh_weights(*device, decoder.store(), 1);
  }

  std::vector<float> on_host(const Tensor& tensor) const {
    std::vector<float> values(tensor.size());
    device->download(tensor, values.data());
    return values;
  }
  std::vector<float> logits() {
    KeepLogits all(0);
    decoder.evaluate({.objective = &all}, batch);
    return on_host(all.kept());
  }
};

// The sum of each token's first logit, with a metric of its own.
class FirstLogit final : public Objective {
 public:
  parallel::Metrics::Fields metrics() const override { return {{"tokens_seen", 1, true}}; }
  Tensor consume(const parallel::ParallelContext& context, ForwardContext& forward,
                 const Logits& logits) override {
    (*forward.pass.metrics)["tokens_seen"][0] += static_cast<double>(logits.rows.size());
    context.device.zero(logits.values);
    context.device.upload(std::vector<float>(logits.values.rows, 1).data(), logits.values.slice_cols({0, 1}));
    return logits.values;
  }
};

TEST(Objective, another_one_trains_the_same_decoder_and_reports_its_own_metric) {
  OneRank rank(hf::read_decoder_config(
      test::tiny_config("llama", R"({"tie_word_embeddings": false, "attention_dropout": 0})")));
  FirstLogit objective;
  parallel::Metrics metrics(*rank.device, {objective.metrics(), rank.decoder.metrics()});
  rank.decoder.train({.objective = &objective, .metrics = &metrics}, rank.batch);
  metrics.sum_over(rank.mesh.world());
  metrics.download();
  EXPECT_EQ(metrics["tokens_seen"][0], kTokens);

  // The objective is linear in the head, so it equals the head's dot product with its own gradient.
  parallel::ParameterStore& store = rank.decoder.store();
  const parallel::ParameterId head = store.parameter_count() - 1;
  ASSERT_EQ(store.spec(head).role, parallel::Role::head);
  const std::vector<float> gradient = rank.on_host(store.gradients().of(head).values);
  const std::vector<float> weight = rank.on_host(store.weights().of(head));
  const std::vector<float> logits = rank.logits();
  double dot = 0, sum = 0;
  for (size_t i = 0; i < weight.size(); ++i) dot += double{weight[i]} * gradient[i];
  for (int64_t token = 0; token < kTokens; ++token) sum += logits[token * test::kTinyVocabulary];
  EXPECT_GT(std::abs(sum), 1e-2);
  EXPECT_NEAR(dot, sum, 1e-5);  // A few hundred fp32 roundings of terms below 1.
}

TEST(BlockSpec, each_layer_takes_its_own_rope) {
  DecoderConfig config = hf::read_decoder_config(test::tiny_config("llama"));
  const std::vector<float> before = OneRank(config).logits();
  // With every frequency at 0, RoPE turns nothing.
  config.ropes.push_back({std::vector<float>(config.ropes[0].inverse_frequencies.size())});
  config.blocks.back().attention.rope = 1;
  const std::vector<float> unturned = OneRank(config).logits();
  EXPECT_NE(unturned, before);
  config.blocks.back().attention.rope.reset();
  EXPECT_EQ(OneRank(config).logits(), unturned);
}

}  // namespace
}  // namespace weft::model
