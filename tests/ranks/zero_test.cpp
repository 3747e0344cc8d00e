// ZeRO. The first cases are those of nanotron's test of it.
#include <gtest/gtest.h>

#include <cmath>

#include "support/tiny_models.hpp"
#include "toy_model.hpp"

namespace weft::test {
namespace {

int ranks() { return machine().job.size(); }

// Each rank has its own three rows, and the loss is the sum of the outputs, averaged over the ranks.
ToySpec one_layer() {
  return {.layers = {toy_linear("dense", 10, 10, true)},
          .rows = 3,
          .optimizer = {.lr = 1e-3, .beta2 = 0.999, .weight_decay = 0.01, .clip_grad_norm = 0},
          .input = [](int /*micro_batch*/, int64_t row,
                      int64_t col) { return random_normal(subkey(machine().job.rank(), row), col); },
          .loss = [](double output, double /*input*/) { return std::pair{output, 1.0 / ranks()}; }};
}

std::vector<std::vector<float>> whole_weights(ToyModel& model) {
  model.store.weights().fetch(0);
  std::vector<std::vector<float>> weights{download(model.store.weights().of(0)),
                                          download(model.store.weights().of(1))};
  model.store.weights().release(0);
  return weights;
}

TEST(Zero, every_stage_gives_the_bits_of_plain_data_parallelism) {
  for (const int stage : {1, 2, 3}) {
    ToyModel plain({.dp = ranks()}, {}, one_layer());
    ToyModel sharded({.dp = ranks()}, {.zero = stage}, one_layer());
    for (int step = 1; step <= 3; ++step) {
      const auto before = whole_weights(sharded);
      EXPECT_EQ(sharded.train(1), plain.train(1));
      EXPECT_EQ(sharded.loss, plain.loss);
      EXPECT_EQ(sharded.update(), plain.update());
      expect_values_close(held_values(sharded.state()), held_values(plain.state()), {});
      for (const Outcome::Values& whole : held_values(plain.state()))
        expect_same_on_all_ranks(whole.gradient);

      const auto after = whole_weights(sharded);
      EXPECT_EQ(after, whole_weights(plain));
      for (size_t i = 0; i < after.size(); ++i) {
        expect_same_on_all_ranks(after[i]);
        const auto stayed = [](float a, float b) { return std::abs(a - b) <= 1e-8 + 1e-5 * std::abs(b); };
        EXPECT_FALSE(std::equal(after[i].begin(), after[i].end(), before[i].begin(), stayed));
      }
    }
  }
}

TEST(Zero, the_ranks_keep_and_save_each_named_element_once) {
  ToyModel model({.dp = ranks()}, {.zero = 1}, one_layer());
  for (const auto& pieces : {model.store.buckets().held_pieces(), model.store.buckets().owned_pieces()}) {
    std::map<std::string, int64_t> sizes{{"dense.weight", 0}, {"dense.bias", 0}};
    for (const parallel::Piece& piece : pieces)
      sizes.at(model.store.spec(piece.id).name) +=
          piece.in(model.state().optimizer.state().front().tensors).size();
    EXPECT_EQ(machine().job.sum(sizes["dense.weight"]), 100);
    EXPECT_EQ(machine().job.sum(sizes["dense.bias"]), 10);
  }
}

TEST(Zero, slices_are_views_of_the_parameter_and_of_its_gradient) {
  ToyModel model({.dp = ranks()}, {.zero = 1}, one_layer());
  model.train(1);
  for (const parallel::Piece& piece : model.store.buckets().held_pieces()) {
    const Tensor gradient = piece.in(model.store.gradients().reduced());
    const Tensor whole_gradient = model.store.gradients().of(piece.id).values;
    EXPECT_EQ(piece.in(model.store.weights().masters()).data,
              model.store.weights().of(piece.id).slice(piece.box).data);
    EXPECT_EQ(gradient.data, whole_gradient.slice(piece.box).data);
    EXPECT_EQ(gradient.slice_cols({0, 1}).owner, whole_gradient.owner);
    machine().device.zero(gradient);
    EXPECT_EQ(download(whole_gradient.slice(piece.box)), std::vector<float>(piece.box.size()));
  }
}

TEST(Zero, without_a_whole_gradient_a_slice_has_none) {
  ToyModel model({.dp = ranks()}, {.zero = 1, .trains = false}, one_layer());
  for (const parallel::Piece& piece : model.store.buckets().held_pieces())
    EXPECT_FALSE(piece.in(model.store.gradients().reduced()));
  EXPECT_FALSE(model.store.gradients().of(0).values);
}

TEST(Zero, a_new_step_keeps_nothing_of_the_last_gradient) {
  for (const int stage : {0, 1, 2, 3}) {
    ToyModel model({.dp = ranks()}, {.zero = stage}, one_layer());
    model.train(2);
    model.store.gradients().begin_step(1);
    model.store.gradients().finish_unit(0);
    model.store.gradients().finish_step();
    for (const Outcome::Values& piece : held_values(model.state())) {
      EXPECT_EQ(piece.gradient, std::vector<float>(piece.box.size()));
    }
  }
}

TEST(ZeroDecoder, every_stage_and_group_size_has_the_gradients_of_one_rank) {
  for (const char* family : {"gpt2", "qwen3"}) {
    const Outcome alone = run_alone(tiny_config(family), {"train.micro_batch=1"});
    for (const int stage : {0, 1, 2, 3}) {
      for (const int size : {1, 2, 4}) {
        expect_close(run_on_all_ranks(tiny_config(family), {"train.micro_batch=1", "parallel.bucket_mb=0.004",
                                                            fmt::format("parallel.zero={}", stage),
                                                            fmt::format("parallel.zero_size={}", size)}),
                     alone);
      }
    }
  }
}

TEST(ZeroDecoder, stage_1_overlap_and_recomputation_keep_every_bit) {
  for (const char* precision : {"train.precision=fp32", "train.precision=bf16"}) {
    const auto run = [&](Overrides overrides) {
      overrides.insert(overrides.end(), {precision, "train.micro_batch=1", "parallel.zero_size=2"});
      return run_on_all_ranks(tiny_config("gpt2"), overrides);
    };
    expect_same_bits(run({"parallel.zero=1"}), run({}));
    expect_same_bits(run({"parallel.zero=3", "parallel.overlap=false", "train.recompute=full"}),
                     run({"parallel.zero=3"}));
  }
}

}  // namespace
}  // namespace weft::test
