// The trainer on batches made in memory: no file, run file or job.
#include "engine/trainer.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "cpu/cpu_device.hpp"
#include "hf/families.hpp"
#include "support/tiny_models.hpp"

namespace weft::engine {
namespace {

constexpr int64_t kTokens = 8;

// One rank that learns to count, from one sequence.
struct Counting {
  Counting(const std::string& family, const TrainerConfig& config, DType precision = DType::fp32)
      : trainer({*device}, hf::read_decoder_config(test::tiny_config(family)),
                {.store = {.compute_type = precision}, .decoder = {.seq_len = kTokens}}, config) {
    trainer.draw_weights();
  }

  StepResult step() { return trainer.step({micro_batches, kTokens}, state); }
  double evaluate(int rounds = 1) {
    return trainer
        .evaluate([&](std::vector<model::MicroBatch>& next) {
          next = micro_batches;
          return rounds-- > 0;
        })
        .at("loss");
  }

  std::vector<model::MicroBatch> micro_batches{
      {{.ids = {1, 2, 3, 4, 5, 6, 7, 8}, .targets = {2, 3, 4, 5, 6, 7, 8, 9}}}};
  std::unique_ptr<Device> device = make_cpu_device(1);
  Trainer trainer;
  TrainerState state;
};

TEST(Trainer, learns_a_batch_on_its_schedule) {
  Counting run("llama", {.steps = 20, .optimizer = {.lr = 1e-2}, .schedule = {.warmup_steps = 2}});
  const double before = run.evaluate();
  EXPECT_DOUBLE_EQ(run.evaluate(2), 2 * before);
  EXPECT_EQ(run.step().lr, 5e-3);
  while (run.state.step < 20) EXPECT_FALSE(run.step().skipped);
  EXPECT_EQ(run.state.updates, 20);
  EXPECT_LT(run.evaluate(), before / 2);
}

TEST(Trainer, the_seed_decides_the_step) {
  const auto loss = [](uint64_t seed) { return Counting("gpt2", {.seed = seed}).step().loss; };
  EXPECT_EQ(loss(1), loss(1));
  EXPECT_NE(loss(1), loss(2));
}

TEST(Trainer, gives_back_the_named_sums_of_the_layers_and_of_its_caller) {
  Counting run("mixtral", {});
  const StepResult result = run.trainer.step({run.micro_batches, kTokens, [] { return 42.0; }}, run.state);
  EXPECT_EQ(result.sums.at("ahead"), std::vector{42.0});
  EXPECT_EQ(result.sums.at("loss")[0] / kTokens, result.loss);
  const model::DecoderConfig& model = run.trainer.decoder().config();
  double routed = 0;
  for (const double tokens : result.sums.at("expert_load")) routed += tokens;
  EXPECT_EQ(routed, kTokens * model.layers() * model.moe()->top_k);
}

constexpr optim::LossScaleConfig kHugeScale{.init = 0x1p40,
                                            .growth = 2,
                                            .backoff = 0x1p-8,
                                            .interval = 100,
                                            .hysteresis = 1,
                                            .min = 1,
                                            .max = 0x1p40};

TEST(Trainer, an_overflow_repeats_the_batch_at_a_lower_scale) {
  Counting run("llama", {.loss_scale = kHugeScale}, DType::fp16);
  const StepResult result = run.step();
  EXPECT_GT(result.overflows, 0);
  EXPECT_EQ(result.loss_scale, std::ldexp(1, 40 - 8 * static_cast<int>(result.overflows)));
  EXPECT_FALSE(result.skipped);
  EXPECT_EQ(run.state.updates, 1);
}

TEST(Trainer, an_overflow_at_the_lowest_scale_changes_no_weight) {
  optim::LossScaleConfig rules = kHugeScale;
  rules.min = rules.max;
  Counting run("llama", {.loss_scale = rules}, DType::fp16);
  const double before = run.evaluate();
  EXPECT_TRUE(run.step().skipped);
  EXPECT_EQ(run.state.step, 1);
  EXPECT_EQ(run.state.updates, 0);
  EXPECT_EQ(run.state.bad_steps_in_a_row, 1);
  EXPECT_EQ(run.evaluate(), before);
}

}  // namespace
}  // namespace weft::engine
