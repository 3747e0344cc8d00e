// FP8 on every layout. Its roundings hide small faults, so these compare where it rounds nothing, or rounds
// alike.
#include <gtest/gtest.h>

#include <numeric>

#include "base/random.hpp"
#include "harness.hpp"
#include "model/linear/linear.hpp"
#include "support/tiny_models.hpp"

namespace weft::test {
namespace {

using parallel::Split;

// From -2 to 2, times a power of two that differs by row and by column, so that a wrong scale shows.
Tensor exact_in_e4m3(const char* name, DType dtype, const Box& box, float in_row_4 = 1) {
  std::vector<float> values;
  for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
    for (int64_t col = box.cols.begin; col < box.cols.end; ++col) {
      const auto digit = static_cast<float>(random_word(subkey(subkey(0, name), row), col) % 5) - 2;
      values.push_back((row == 4 ? in_row_4 : 1) * digit * static_cast<float>(1 << (row % 3 + col % 5 / 3)));
    }
  }
  return upload(values, dtype, box.rows.size(), box.cols.size());
}

struct LinearCase {
  Split split = Split::none;
  bool sequence_parallel = false;
  bool input_major = false;
  bool prepares = false;
  int kv_shards = 0;  // If set, a second projection is cut otherwise, and so takes GEMMs of its own.
};

// Its output, its input's gradient, and its parameters' gradients after two passes.
std::vector<std::vector<float>> run_linear(const LinearCase& layer, bool fp8) {
  constexpr int64_t kRows = 21, kFeatures = 32;
  const int ranks = machine().job.size();
  const int64_t inputs = ranks * kFp8Unit;
  parallel::Mesh mesh({.tp = ranks}, machine().job.rank(), machine().make_group);
  mesh.connect_tensor_ranks();
  parallel::ParameterStore store(machine().device, mesh, {.compute_type = DType::bf16, .fp8 = fp8});
  const parallel::ParallelContext context{machine().device, mesh, store, layer.sequence_parallel, {}};
  model::LinearSpec spec{.projections = {{"q", ranks * kFeatures}},
                         .in_features = inputs,
                         .has_bias = true,
                         .input_major = layer.input_major,
                         .split = layer.split};
  if (!layer.input_major) spec.projections.push_back({"k", ranks * kFp8Unit, layer.kv_shards});
  const model::Linear linear(context, store.add_unit(0), spec);
  store.allocate();
  EXPECT_EQ(store.entry(0).fp8.blocks, fp8 ? 1 : 0);
  for (const parallel::Piece& piece : store.buckets().held_pieces())
    machine().device.copy(exact_in_e4m3("weight", DType::fp32, piece.box),
                          piece.in(store.weights().masters()));
  store.weights().publish_masters();

  const Range all{0, kRows}, own = context.own_tokens(kRows);
  // One token is all zeros, and has a gradient beside which the others would round to zero.
  const Tensor x = exact_in_e4m3(
      "x", DType::bf16,
      layer.split == Split::row ? Box{all, context.own_part(inputs)} : Box{own, {0, inputs}}, 0);
  std::vector<std::vector<float>> results;
  parallel::WgradQueue queue(true);
  store.gradients().begin_step(2);
  for (const char* pass : {"first", "second"}) {
    const model::GemmOperand operand = layer.prepares ? linear.prepare(x, {.wgrad = true}) : x;
    const Tensor y = linear.forward(operand, kRows);
    const Tensor dy =
        exact_in_e4m3(pass, DType::bf16, {layer.split == Split::row ? own : all, {0, y.cols}}, 0x1p30F);
    results.push_back(download(y));
    results.push_back(download(linear.backward(operand.for_wgrad(), dy, queue)));
  }
  queue.run();
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id)
    results.push_back(download(store.gradients().of(id).values));
  return results;
}

TEST(Fp8, a_linear_layer_of_exact_values_has_the_bits_of_bf16_under_every_split) {
  std::vector<LinearCase> layers{{.split = Split::column, .kv_shards = 1}};
  for (const Split split : {Split::none, Split::column, Split::row, Split::gathered, Split::sliced}) {
    for (const bool input_major : {false, true}) {
      layers.push_back({.split = split, .input_major = input_major});
      if (split == Split::column || split == Split::row) layers.push_back({split, true, input_major});
    }
  }
  for (LinearCase& layer : layers) {
    const std::vector<std::vector<float>> want = run_linear(layer, false);
    for (const bool prepares : {false, true}) {
      layer.prepares = prepares;
      EXPECT_TRUE(run_linear(layer, true) == want)
          << "case " << &layer - layers.data() << ", prepares " << prepares;
    }
  }
}

const std::string kFp8 = "train.precision=fp8";

TEST(Fp8, recomputation_overlap_and_zero_change_no_bit) {
  for (const char* family : {"gpt2", "qwen3", "mixtral"}) {
    for (const char* axis : {"parallel.dp=2", "parallel.tp=2", "parallel.pp=2"}) {
      const Overrides layout{kFp8, axis, "parallel.tp_mode=reduce_scatter", "train.micro_batch=2"};
      const Outcome plain = run_on_all_ranks(fp8_config(family), layout);
      for (Overrides other : {Overrides{"train.recompute=selective", "parallel.zero=1"},
                              {"train.recompute=full", "parallel.overlap=false"}}) {
        other.insert(other.end(), layout.begin(), layout.end());
        expect_same_bits(run_on_all_ranks(fp8_config(family), other), plain);
      }
    }
  }
}

// A token's own sums are those of one rank. Only a wgrad's scales differ, and being powers of two they change
// just the values that are 2^14 times smaller than the largest. After one step no weight has been rounded
// anew.
TEST(Fp8, layouts_that_split_no_sum_of_a_token_have_the_gradients_of_one_rank) {
  for (const auto& [family, layout] : std::vector<std::pair<std::string, Overrides>>{
           {"llama", {"parallel.zero=3", "train.recompute=full"}},
           {"gpt2", {"parallel.pp=2", "parallel.schedule=zb1p"}},
           {"mixtral", {"parallel.ep=2"}},
           {"qwen3_moe", {"parallel.ep=2", "train.recompute=selective", "parallel.zero=3"}}}) {
    Overrides overrides{kFp8, "train.steps=1"};
    const Outcome alone = run_alone(fp8_config(family), overrides);
    overrides.emplace_back("train.micro_batch=1");
    overrides.insert(overrides.end(), layout.begin(), layout.end());
    const Outcome split = run_on_all_ranks(fp8_config(family), overrides);
    SCOPED_TRACE(split.label);
    EXPECT_NEAR(split.steps[0].loss, alone.steps[0].loss, 1e-6);
    expect_values_close(split.pieces, alone.pieces, {.absolute = 1e-6, .of_largest = 1e-3});
  }
}

// A fresh padding embedding is zero, and at a document's start it stays so through every layer.
TEST(Fp8, a_padding_token_erases_no_gradient_of_the_others) {
  for (const char* family : {"llama", "mixtral"}) {
    Json config = fp8_config(family);
    config.set("num_hidden_layers", 6);
    config.set("tie_word_embeddings", false);
    config.set("pad_token_id", 12);  // It starts a document of the first batch.
    const Outcome want = run_alone(config, {"train.precision=bf16", "train.steps=1"});
    const Outcome got = run_alone(config, {kFp8, "train.steps=1"});
    for (size_t i = 0; i < want.pieces.size(); ++i) {
      const auto squares = [](const std::vector<float>& x) {
        return std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
      };
      EXPECT_GE(squares(got.pieces[i].gradient), 0.25 * squares(want.pieces[i].gradient))
          << want.pieces[i].name;
    }
  }
}

TEST(Fp8, an_update_reaches_the_quantised_weights_at_every_zero_stage) {
  const Overrides common{kFp8, "train.micro_batch=3", "optimizer.lr=0.1"};
  Overrides gathered = common;
  gathered.emplace_back("parallel.zero=3");  // It quantises after each gather.
  const Outcome want = run_on_all_ranks(fp8_config("llama"), gathered);
  for (const char* zero : {"parallel.zero=0", "parallel.zero=2"}) {
    Overrides kept = common;
    kept.emplace_back(zero);
    EXPECT_EQ(run_on_all_ranks(fp8_config("llama"), kept).steps[1].loss, want.steps[1].loss) << zero;
  }
}

}  // namespace
}  // namespace weft::test
