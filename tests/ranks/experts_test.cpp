// Expert parallelism. The headless Mixtral is ColossalAI's test.
#include <gtest/gtest.h>

#include "cpu/cpu_device.hpp"
#include "engine/state_transfer.hpp"
#include "harness.hpp"
#include "hf/families.hpp"
#include "model/attention/rope.hpp"
#include "model/block.hpp"
#include "model/embedding.hpp"
#include "model/moe/aux_loss.hpp"
#include "optim/optimizer.hpp"
#include "support/tiny_models.hpp"

namespace weft::test {
namespace {

constexpr int64_t kTokens = 8;
constexpr int64_t kWidth = 32;

// In place of the head: the loss is the mean of the last hidden state.
class MeanOfHidden final : public parallel::Layer {
 public:
  MeanOfHidden(const parallel::ParallelContext& context, parallel::UnitId unit, const model::NormSpec& norm,
               float scale, double& loss)
      : parallel::Layer(unit), norm_(context, unit, norm, kWidth, {}), scale_(scale), loss_(loss) {}

  parallel::LayerOutput forward(int /*micro_batch*/, const Tensor& x, parallel::Mode /*mode*/) override {
    auto record = std::make_unique<Record>();
    for (const float value : download(norm_.forward(x, record->norm))) loss_ += value * scale_;
    return {.saved = std::move(record)};
  }
  Tensor backward(int /*micro_batch*/, parallel::Saved& saved, const Tensor& /*dy*/,
                  parallel::WgradQueue& /*queue*/) override {
    const model::NormLayer::Record& record = static_cast<Record&>(saved).norm;
    Tensor dx = upload(std::vector(record.x.size(), scale_), record.x.dtype, record.x.rows, kWidth);
    norm_.backward(record, dx, dx);
    return dx;
  }

 private:
  struct Record final : parallel::Saved {
    model::NormLayer::Record norm;
  };
  model::NormLayer norm_;
  float scale_;
  double& loss_;
};

struct HeadlessStep {
  double loss = 0;  // On the last stage.
  std::vector<Outcome::Values> before_update, updated_o_proj;
};

// Every micro-batch is the same sequence, so some experts get no token.
HeadlessStep headless_step(const parallel::MeshShape& shape, const parallel::StoreOptions& options) {
  Device& device = machine().device;
  parallel::Mesh mesh(shape, shape.ranks() > 1 ? machine().job.rank() : 0, machine().make_group);
  parallel::ParameterStore store(device, mesh, options);
  const model::DecoderConfig config =
      hf::read_decoder_config(tiny_config("mixtral", R"({"hidden_size": 32, "intermediate_size": 32,
      "num_attention_heads": 8, "num_key_value_heads": 8, "num_local_experts": 8, "vocab_size": 1000, "router_aux_loss_coef": 0})"));
  const parallel::ParallelContext context{
      .device = device,
      .mesh = mesh,
      .store = store,
      .plan = shape.tp > 1 ? parallel::tensor_plan_named("megatron") : parallel::TensorPlan{}};
  const std::vector<Tensor> rope_tables{rope_table(device, config.ropes.front(), kTokens)};
  model::ForwardContexts batches;
  const int micro_batches = shape.pp;

  HeadlessStep result;
  model::Embedding embedding(context, config, store.add_unit(0), batches);
  model::Block first({context, config, store.add_unit(0), 0}, batches);
  model::Block second({context, config, store.add_unit(shape.pp - 1), 1}, batches);
  MeanOfHidden mean(context, store.add_unit(shape.pp - 1), config.final_norm,
                    1.0F / static_cast<float>(kTokens * kWidth * micro_batches * shape.dp), result.loss);
  store.allocate();
  engine::draw_fresh_weights(device, store, 1);
  const std::vector<parallel::Stage> whole{{store, {&embedding, &first, &second, &mean}, false}};
  const std::vector<parallel::Stage> halves{{store, {&embedding, &first}, false},
                                            {store, {&second, &mean}, false}};
  parallel::Pipeline pipeline(
      mesh, store, {.ranks = shape.pp}, shape.pp == 1 ? whole : halves,
      [&](int /*stage*/, int /*micro_batch*/) { return context.activation(kTokens, kWidth); });

  const model::Sequence sequence{.ids = {5, 999, 17, 0, 412, 17, 640, 3},
                                 .targets = std::vector<int32_t>(kTokens)};
  parallel::Metrics metrics(device,
                            {{{"loss"}}, optim::Optimizer::metrics(), model::AuxLoss::metrics(config)});
  const model::Pass pass{.metrics = &metrics};
  for (int i = 0; i < micro_batches; ++i)
    batches.emplace_back(context, pass, model::MicroBatch{sequence},
                         model::ForwardContext::Settings{.trains = true, .rope_tables = rope_tables});
  pipeline.train(micro_batches);
  result.loss *= shape.dp;
  // With a small eps, an fp16 rounding that turns a tiny gradient's sign would reverse a whole step.
  const double eps = options.compute_type == DType::fp16 ? 1e-3 : 1e-8;
  const auto optimizer = std::make_unique<optim::Optimizer>(
      store, optim::OptimizerConfig{.eps = eps, .weight_decay = 0, .clip_grad_norm = 0});
  result.before_update = held_values({store, *optimizer});
  optimizer->step(mesh.world(), metrics, {.lr = 1e-3});
  result.updated_o_proj = held_values({store, *optimizer});
  std::erase_if(result.updated_o_proj,
                [](const auto& piece) { return !piece.name.ends_with("0.self_attn.o_proj.weight"); });
  return result;
}

TEST(HeadlessMixtral, all_seven_layouts_have_the_loss_gradients_and_update_of_one_process) {
  const std::vector<std::pair<parallel::MeshShape, int>> layouts{{{.dp = 4}, 1},
                                                                 {{.dp = 2, .pp = 2}, 1},
                                                                 {{.tp = 2, .pp = 2}, 1},
                                                                 {{.dp = 2, .pp = 2, .ep = 2}, 1},
                                                                 {{.dp = 4, .ep = 2}, 0},
                                                                 {{.dp = 4, .ep = 4}, 0},
                                                                 {{.dp = 2, .tp = 2, .ep = 2}, 0}};
  for (const DType dtype : {DType::fp32, DType::fp16}) {
    const auto limit = [&](double absolute, double relative) {
      return dtype == DType::fp32 ? Closeness{absolute, relative} : Closeness{5e-3, 5e-3};
    };
    const HeadlessStep alone = headless_step({}, {.compute_type = dtype});
    for (const auto& [shape, zero] : layouts) {
      SCOPED_TRACE(
          fmt::format("{} dp={} tp={} pp={} ep={}", name_of(dtype), shape.dp, shape.tp, shape.pp, shape.ep));
      const HeadlessStep split =
          headless_step(shape, {.compute_type = dtype, .zero = zero, .overlap = false});
      if (parallel::place_of(machine().job.rank(), shape).pp + 1 == shape.pp) {
        expect_close({static_cast<float>(split.loss)}, {static_cast<float>(alone.loss)}, limit(1e-5, 1e-3));
      }
      expect_values_close(split.before_update, alone.before_update, limit(5e-5, 1e-4));
      // Many gradients are below 5e-3 themselves. This allows twenty fp16 roundings.
      expect_values_close(split.before_update, alone.before_update, {.of_largest = 1e-2});
      expect_values_close(split.updated_o_proj, alone.updated_o_proj, {2e-4, 1e-3});  // A step is 1e-3.
    }
  }
}

// The first rank's two experts get every token.
void to_first_experts(int /*layer*/, const std::vector<int32_t>& /*places*/,
                      const std::vector<float>& /*probabilities*/, std::vector<int32_t>& experts) {
  for (size_t i = 0; i < experts.size(); ++i) experts[i] = static_cast<int32_t>(i % 2);
}

std::string all_ranks() { return fmt::format("parallel.ep={}", machine().job.size()); }

constexpr const char* kEightExperts = R"({"num_local_experts": 8})";

TEST(Experts, have_the_gradients_of_one_rank_also_on_ranks_without_tokens) {
  for (const char* batch : {"train.global_batch=5", "train.global_batch=1"}) {
    expect_same_as_one_rank(tiny_config("mixtral"),
                            {all_ranks(), batch, "train.micro_batch=1", "parallel.bucket_mb=0.001"});
    expect_same_as_one_rank(tiny_config("qwen3_moe"), {"parallel.ep=2", batch, "parallel.zero=3"});
  }
}

TEST(Experts, every_token_may_go_to_one_rank) {
  const Json config = tiny_config("mixtral", kEightExperts);
  const Outcome outcome = run_on_all_ranks(config, {all_ranks(), "parallel.schedule=zb1p"}, to_first_experts);
  expect_close(outcome, run_alone(config, {}, to_first_experts));
  EXPECT_EQ(outcome.steps[0].sums.at("expert_load")[0], 5 * 19);
}

TEST(Experts, a_rank_with_one_expert_cuts_its_rows_into_parts) {
  const Json config =
      tiny_config("mixtral", fmt::format(R"({{"num_local_experts": {}}})", machine().job.size()));
  expect_same_as_one_rank(config, {all_ranks()});
  expect_close(run_on_all_ranks(config, {all_ranks(), "train.recompute=full"}, to_first_experts),
               run_alone(config, {}, to_first_experts));
}

TEST(Experts, the_worst_routing_needs_no_more_memory_than_the_best) {
  job::Job& job = machine().job;
  const auto peak_bytes = [&](const model::RoutingReview& review) {
    const std::unique_ptr<Device> device = make_cpu_device(1);
    run_on({job, *device, [&](int color, int key, const GroupUse& /*use*/) { return job.split(color, key); }},
           tiny_config("mixtral", R"({"num_local_experts": 8, "intermediate_size": 128})"),
           {all_ranks(), "train.global_batch=64"}, review);
    return static_cast<double>(device->allocator().held_bytes());
  };
  const double even =
      peak_bytes([](int /*layer*/, const auto& /*places*/, const auto& /*probabilities*/, auto& experts) {
        for (size_t i = 0; i < experts.size(); ++i) experts[i] = static_cast<int32_t>(i % 8);
      });
  // A further round holds one more copy of the sorted rows, which are narrow beside the experts' hidden
  // layers.
  EXPECT_LT(peak_bytes(to_first_experts), 1.1 * even);
}

TEST(AllAxes, compose_and_keep_every_bit_with_overlap_and_recomputation) {
  for (const char* family : {"mixtral", "qwen3_moe"}) {
    Overrides overrides{"parallel.tp=2",          "parallel.sp=2",      "parallel.pp=2",
                        "parallel.ep=2",          "parallel.zero=1",    "parallel.tp_mode=reduce_scatter",
                        "parallel.schedule=zb1p", "train.micro_batch=1"};
    const Outcome outcome = run_on_all_ranks(tiny_config(family), overrides);
    expect_close(outcome, run_alone(tiny_config(family), {}));
    overrides.insert(overrides.end(), {"parallel.overlap=false", "train.recompute=full", "parallel.zero=0"});
    expect_same_bits(outcome, run_on_all_ranks(tiny_config(family), overrides));
  }
}

}  // namespace
}  // namespace weft::test
