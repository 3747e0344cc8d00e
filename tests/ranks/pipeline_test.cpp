// Pipeline parallelism. The deep stack is InternEvo's test, with weights that keep the signal alive.
#include <gtest/gtest.h>

#include "support/tiny_models.hpp"
#include "toy_model.hpp"

namespace weft::test {
namespace {

// Micro-batch i is the row 0, 1, ..., 7 turned by i places and scaled a little, and is its own target.
ToySpec deep_stack(const parallel::PipelineShape& pipeline, int micro_batches) {
  ToySpec spec{.rows = 1,
               .pipeline = pipeline,
               .optimizer = {.lr = 1e-4, .weight_decay = 0.01},
               .input =
                   [](int micro_batch, int64_t /*row*/, int64_t col) {
                     return static_cast<float>((col + micro_batch) % 8) * (micro_batch < 8 ? 1 : 0.5F);
                   },
               .loss =
                   [micro_batches](double output, double target) {
                     return std::pair{(output - target) * (output - target) / micro_batches,
                                      2 * (output - target) / micro_batches};
                   }};
  for (int layer = 0; layer < 32; ++layer)
    spec.layers.push_back(toy_linear(fmt::format("layer{}", layer), 8, 8, false));
  return spec;
}

// A signed permutation that differs from layer to layer, so that their order matters, and a little mixing.
void set_lively_weights(ToyModel& model) {
  for (const parallel::Piece& piece : model.store.buckets().held_pieces()) {
    std::vector<float> weights(64);
    for (int i = 0; i < 64; ++i)
      weights[i] = from_bf16(to_bf16(0.002F * random_normal(subkey(7, piece.id), i)));
    for (int row = 0; row < 8; ++row)
      weights[row * 8 + (row * (piece.id | 1) + piece.id) % 8] = row == piece.id % 5 ? -1 : 1;
    machine().device.upload(weights.data(), piece.in(model.store.weights().masters()));
  }
  model.store.weights().publish_masters();
}

void check_deep_stack(int micro_batches, int chunks, bool overlap) {
  SCOPED_TRACE(fmt::format("m={} v={} overlap={}", micro_batches, chunks, overlap));
  const int ranks = machine().job.size();
  ToyModel split({.pp = ranks}, {.compute_type = DType::bf16, .overlap = overlap},
                 deep_stack({.ranks = ranks, .chunks = chunks}, micro_batches));
  ToyModel whole({}, {.compute_type = DType::bf16}, deep_stack({}, micro_batches));
  ToyModel exact({}, {}, deep_stack({}, micro_batches));
  for (ToyModel* model : {&split, &whole, &exact}) set_lively_weights(*model);

  const std::vector<float> outputs = split.train(micro_batches);
  for (int pass = 2; pass <= 10; ++pass) EXPECT_EQ(split.train(micro_batches), outputs);
  EXPECT_EQ(split.evaluate(micro_batches), outputs);
  const std::vector<float> whole_outputs = whole.train(micro_batches);
  const std::vector<float> exact_outputs = exact.train(micro_batches);
  if (split.mesh.place().pp + 1 == ranks) {
    EXPECT_EQ(outputs, whole_outputs);
    expect_close(outputs, exact_outputs, {.absolute = 2e-2, .relative = 2e-2});
    EXPECT_NEAR(split.loss, exact.loss, 2e-2 + 2e-2 * exact.loss);
  }
  // One rank does the very same arithmetic, and the evaluation has left the gradients alone.
  expect_values_close(held_values(split.state()), held_values(whole.state()), {});
  const double norm = whole.update();
  EXPECT_GT(norm, 1);
  EXPECT_NEAR(split.update(), norm, 1e-6 * norm);
  expect_values_close(held_values(split.state()), held_values(whole.state()), {.relative = 1e-6});
}

TEST(DeepStack, repeats_its_bits_and_matches_one_rank) {
  for (const int micro_batches : {4, 8, 16}) {
    for (const int chunks : {1, 2, 4}) {
      for (const bool overlap : {false, true}) check_deep_stack(micro_batches, chunks, overlap);
    }
  }
}

constexpr const char* kSevenLayers = R"({"num_hidden_layers": 7, "initializer_range": 0.1})";

std::vector<Overrides> schedules() {
  return {{"parallel.schedule=afab"},
          {"parallel.schedule=1f1b"},
          {"parallel.chunks=2"},
          {"parallel.schedule=zb1p"},
          {"parallel.schedule=zb1p", "parallel.chunks=2"},
          {"parallel.schedule=zbv"}};
}

TEST(Pipeline, every_schedule_has_the_gradients_of_one_rank) {
  const Json config = tiny_config("gpt2", kSevenLayers);
  const Outcome alone = run_alone(config, {});
  for (Overrides overrides : schedules()) {
    // Five sequences make micro-batches of 2, 2 and 1.
    overrides.insert(overrides.end(),
                     {fmt::format("parallel.pp={}", machine().job.size()), "train.micro_batch=2"});
    expect_close(run_on_all_ranks(config, overrides), alone);
  }
}

TEST(Pipeline, a_stage_holds_only_its_own_weights_and_tied_copies_stay_equal) {
  const int ranks = machine().job.size();
  const Outcome outcome =
      run_on_all_ranks(tiny_config("qwen2", fmt::format(R"({{"num_hidden_layers": {}}})", ranks)),
                       {fmt::format("parallel.pp={}", ranks), "train.precision=bf16"});
  std::string table;
  for (const Outcome::Values& piece : outcome.pieces) {
    if (piece.name.starts_with("model.layers.")) {
      EXPECT_TRUE(piece.name.starts_with(fmt::format("model.layers.{}.", machine().job.rank())))
          << piece.name;
    }
    if (piece.name == "model.embed_tokens.weight") {
      table.append(reinterpret_cast<const char*>(piece.master.data()), piece.master.size() * sizeof(float));
    }
  }
  const std::vector<std::string> tables = machine().job.all_gather(table);
  EXPECT_EQ(tables.front().size(), sizeof(float) * kTinyVocabulary * 24);
  EXPECT_TRUE(tables.front() == tables.back());
  EXPECT_EQ(std::count(tables.begin(), tables.end(), ""), std::max(0, ranks - 2));
}

TEST(PipelineWithOthers, composes_and_keeps_every_bit_with_overlap_and_recomputation) {
  const Json config = tiny_config("gpt2", kSevenLayers);
  const Outcome alone = run_alone(config, {});
  int stage = 0;
  for (const Overrides& schedule : schedules()) {
    const auto run = [&](Overrides overrides) {
      overrides.insert(overrides.end(), schedule.begin(), schedule.end());
      overrides.insert(overrides.end(), {"parallel.pp=2", "parallel.tp=2", "parallel.tp_mode=reduce_scatter",
                                         "train.micro_batch=1", fmt::format("parallel.zero={}", stage % 4)});
      return run_on_all_ranks(config, overrides);
    };
    const Outcome outcome = run({});
    expect_close(outcome, alone);
    expect_same_bits(run({"parallel.overlap=false", "train.recompute=full"}), outcome);
    ++stage;
  }
}

}  // namespace
}  // namespace weft::test
