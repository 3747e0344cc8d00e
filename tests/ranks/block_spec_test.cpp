// Blocks that no family describes yet must work on every layout too.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "data/sampling/dataset.hpp"
#include "engine/trainer.hpp"
#include "harness.hpp"
#include "hf/families.hpp"
#include "options/resolve_layout.hpp"
#include "options/run_file.hpp"
#include "support/tiny_models.hpp"

namespace weft::test {
namespace {

// The first block has its norms after the sublayers, and the others on both sides.
model::DecoderConfig with_norms_after(const std::string& family) {
  model::DecoderConfig config = hf::read_decoder_config(tiny_config(family));
  for (model::BlockSpec& block : config.blocks) {
    block.after_attention = {.name = "after_attention", .epsilon = 1e-5F};
    block.after_mlp = {.name = "after_mlp", .epsilon = 1e-5F, .layer_norm = true};
  }
  config.blocks.front().before_attention = config.blocks.front().before_mlp = std::nullopt;
  return config;
}

std::vector<Outcome::Values> after_a_step(const model::DecoderConfig& config, int ranks,
                                          Overrides overrides) {
  overrides.insert(overrides.end(), {"data.seq_len=19", "train.global_batch=4", "train.micro_batch=1",
                                     "train.precision=fp32"});
  const engine::Layout layout = options::plan_layout(options::read_run_file("/dev/null", overrides), config,
                                                     std::vector<int>(ranks), machine().device.hints());
  const auto make_group = [](int color, int rank, int /*size*/, const GroupUse& use) {
    return machine().make_group(color, rank, use);
  };
  engine::Trainer trainer({machine().device, ranks > 1 ? machine().job.rank() : 0, make_group}, config,
                          layout, {.optimizer = {.eps = 1e-3}});
  trainer.draw_weights();
  const data::Dataset data(random_documents(), {.seq_len = 19});
  const auto batch = data::sample_batch(data, {0, 4}, {trainer.mesh().place().dp, layout.mesh.dp, 1});
  engine::TrainerState state;
  trainer.step({.micro_batches = batch, .loss_tokens = 76}, state);
  return held_values(trainer.model_state());
}

TEST(BlockSpec, norms_after_the_sublayers_have_the_gradients_of_one_rank) {
  const std::vector<Overrides> layouts{
      {"parallel.tp=2", "parallel.cp=2", "parallel.tp_mode=reduce_scatter", "train.recompute=selective"},
      {"parallel.tp=2", "parallel.tp_plan=column", "parallel.zero=3", "train.recompute=full"},
      {"parallel.tp=2", "parallel.tp_plan=row"},
      {"parallel.tp=2", "parallel.pp=2", "parallel.schedule=zb1p", "train.recompute=full"}};
  for (const char* family : {"gpt2", "mixtral"}) {
    const model::DecoderConfig config = with_norms_after(family);
    const std::vector<Outcome::Values> alone = after_a_step(config, 1, {});
    for (const Overrides& overrides : layouts) {
      SCOPED_TRACE(fmt::format("{} {}", family, overrides));
      // Some hundred fp32 roundings in another order, as in the other layout tests.
      expect_values_close(after_a_step(config, 4, overrides), alone, {.absolute = 1e-6, .of_largest = 1e-4});
    }
  }
}

}  // namespace
}  // namespace weft::test
