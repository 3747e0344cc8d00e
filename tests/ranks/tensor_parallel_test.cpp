// Tensor parallelism. The layer pair is nanotron's test, and the small GPT-2 is ColossalAI's.
#include <gtest/gtest.h>

#include "engine/state_transfer.hpp"
#include "hf/families.hpp"
#include "model/decoder.hpp"
#include "optim/optimizer.hpp"
#include "support/tiny_models.hpp"
#include "toy_model.hpp"

namespace weft::test {
namespace {

constexpr Closeness kFp32Close{.absolute = 1e-5, .relative = 1.3e-6};
constexpr std::array kPlans{"megatron", "column", "row", "mixed"};

// Micro-batch i is the data of data rank first + i.
ToySpec layer_pair(int64_t rows, bool sequence_parallel, int first, int dp) {
  return {.layers = {toy_linear("up", 5, 2, true, parallel::Split::column),
                     toy_linear("down", 2, 3, true, parallel::Split::row)},
          .rows = rows,
          .sigmoids = true,
          .sequence_parallel = sequence_parallel,
          .optimizer = {.lr = 1e-3, .beta2 = 0.999, .weight_decay = 0.01, .clip_grad_norm = 0},
          .input = [first](int micro_batch, int64_t row,
                           int64_t col) { return random_normal(subkey(first + micro_batch, row), col); },
          .loss = [dp](double output, double /*input*/) { return std::pair{output, 1.0 / dp}; }};
}

TEST(LayerPair, matches_the_unsplit_model_in_both_modes) {
  const parallel::MeshShape shape{.dp = machine().job.size() / 2, .tp = 2};
  const parallel::MeshPlace place = parallel::place_of(machine().job.rank(), shape);
  for (const bool sequence_parallel : {false, true}) {
    for (const bool overlap : {false, true}) {
      const int64_t rows = sequence_parallel ? 4 : 7;
      ToyModel split(shape, {.zero = 1, .overlap = overlap},
                     layer_pair(rows, sequence_parallel, place.dp, shape.dp));
      ToyModel whole({}, {}, layer_pair(rows, false, 0, shape.dp));
      const Range own = split.context.own_tokens(rows).shifted(place.dp * rows);
      for (int step = 1; step <= 3; ++step) {
        const std::vector<float> all = whole.train(shape.dp);
        expect_close(split.train(1), {all.begin() + 3 * own.begin, all.begin() + 3 * own.end}, kFp32Close);
        split.update();
        whole.update();
        expect_values_close(held_values(split.state()), held_values(whole.state()), kFp32Close);
        expect_same_on_all_ranks(download(split.store.weights().of(3)));  // The row layer's bias is whole.
      }
    }
  }
}

constexpr const char* kSmallGpt2 = R"({"hidden_size": 32, "n_inner": null, "vocab_size": 128,
    "max_position_embeddings": 64, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0})";

struct SmallGpt2 {
  parallel::Mesh mesh;
  model::Decoder decoder;

  SmallGpt2(const parallel::MeshShape& shape, const parallel::TensorPlan& plan)
      : mesh(shape, shape.ranks() > 1 ? machine().job.rank() : 0, machine().make_group),
        decoder(machine().device, mesh, hf::read_decoder_config(tiny_config("gpt2", kSmallGpt2)),
                {.seq_len = 64, .plan = plan}, {}) {
    engine::draw_fresh_weights(machine().device, decoder.store(), 1);
  }

  // The state after that many batches of 4 sequences from each of `dp` data ranks, with no reset between
  // them.
  std::vector<Outcome::Values> accumulate(const data::Dataset& data, int batches, int dp) {
    model::NextTokenLoss objective(1.0F / 256);
    parallel::Metrics metrics(machine().device, {objective.metrics()});
    decoder.train(
        {.objective = &objective, .metrics = &metrics},
        data::sample_batch(data, {0, int64_t{4} * batches * dp}, {mesh.place().dp, mesh.shape().dp, 4}));
    return held_values({decoder.store(), optim::Optimizer(decoder.store(), {})});
  }
};

TEST(SmallGpt2, logits_weights_and_gradients_match_the_unsplit_model_under_every_plan) {
  constexpr Closeness kLimit{.absolute = 1e-4, .relative = 1e-4};  // Upstream allows 1e-1 and 1e-3.
  const data::Dataset data(random_documents(), {.seq_len = 64});
  SmallGpt2 whole({}, {});
  for (const int tp : {4, 2}) {
    const int dp = machine().job.size() / tp;
    if (dp == 0) continue;
    for (const char* plan : kPlans) {
      SCOPED_TRACE(fmt::format("tp={} {}", tp, plan));
      SmallGpt2 split({.dp = dp, .tp = tp}, parallel::tensor_plan_named(plan));
      const Range ids = split.decoder.store().local_shape(0).boxes.front().rows;
      for (const int batches : {1, 2}) {
        const auto batch =
            data::sample_batch(data, Range{0, 4}.shifted(int64_t{4} * batches), {.micro_batch = 4});
        const auto logits = [&](SmallGpt2& model) {
          model::KeepLogits all(0);
          model.decoder.evaluate({.objective = &all}, batch);
          return all.kept();
        };
        expect_close(download(logits(split)), download(logits(whole).slice_cols(ids)), kLimit);
        expect_values_close(split.accumulate(data, batches, dp), whole.accumulate(data, batches, dp), kLimit);
      }
    }
  }
}

TEST(TensorParallel, each_plan_splits_the_axes_of_its_table) {
  // wte, wpe, attn.c_attn, attn.c_proj, mlp.c_fc and mlp.c_proj, which GPT-2 stores as [in, out].
  const std::map<std::string, std::string> axes{
      {"megatron", "0-1010"}, {"column", "111111"}, {"row", "000000"}, {"mixed", "111110"}};
  for (const auto& [plan, expected] : axes) {
    SmallGpt2 split({.tp = machine().job.size()}, parallel::tensor_plan_named(plan));
    std::string found;
    for (parallel::ParameterId id = 0; found.size() < expected.size(); ++id) {
      const parallel::ParameterSpec& spec = split.decoder.store().spec(id);
      if (spec.is_matrix()) found += "-01"[static_cast<int>(spec.placement.axis)];
    }
    EXPECT_EQ(found, expected) << plan;
  }
}

// With 12 query and 3 key/value heads, two or four ranks get no whole number of groups.
constexpr const char* kUnevenGroups =
    R"({"num_attention_heads": 12, "num_key_value_heads": 3, "head_dim": 4})";

TEST(TensorParallel, every_family_plan_and_mode_has_the_gradients_of_one_rank) {
  const std::string tp = fmt::format("parallel.tp={}", machine().job.size());
  std::vector<Json> configs{tiny_config("qwen3", kUnevenGroups), tiny_config("llama", kUnevenGroups)};
  for (const std::string& family : tiny_families()) configs.push_back(tiny_config(family));
  for (const Json& config : configs) {
    const Outcome alone = run_alone(config, {});
    for (const char* plan : kPlans)
      expect_close(run_on_all_ranks(config, {tp, fmt::format("parallel.tp_plan={}", plan)}), alone);
    expect_close(run_on_all_ranks(config, {tp, "parallel.tp_mode=reduce_scatter"}), alone);
  }
}

TEST(TensorParallel, a_rank_may_get_no_token_and_no_feature) {
  expect_same_as_one_rank(
      tiny_config("llama", R"({"intermediate_size": 1})"),
      {fmt::format("parallel.tp={}", machine().job.size()), "parallel.tp_mode=reduce_scatter",
       "data.seq_len=1", "data.attention=causal", "train.micro_batch=1"});
}

TEST(TensorWithZero, composes_and_keeps_every_bit_with_overlap_and_recomputation) {
  for (const char* family : {"gpt2", "mistral", "qwen3"}) {
    const auto run = [&](Overrides overrides) {
      overrides.insert(overrides.end(),
                       {"parallel.tp=2", "parallel.tp_mode=reduce_scatter", "train.micro_batch=1"});
      return run_on_all_ranks(tiny_config(family), overrides);
    };
    const Outcome sharded = run({"parallel.zero=3"});
    expect_close(sharded, run_alone(tiny_config(family), {}));
    expect_same_bits(run({"parallel.zero=3", "parallel.overlap=false", "train.recompute=full"}), sharded);
    expect_same_bits(run({"parallel.zero=1", "train.recompute=selective", "train.precision=bf16"}),
                     run({"train.precision=bf16"}));
  }
}

}  // namespace
}  // namespace weft::test
