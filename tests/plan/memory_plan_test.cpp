// The planner's short cuts, against dry runs of everything.
#include <gtest/gtest.h>

#include <random>

#include "base/json.hpp"
#include "hf/families.hpp"
#include "options/resolve_layout.hpp"
#include "plan/dry_run.hpp"
#include "plan/layer_time.hpp"
#include "plan/memory_floor.hpp"

namespace weft {
namespace {

model::DecoderConfig planned_model(const std::string& family, int layers) {
  model::DecoderConfig model =
      hf::read_decoder_config(Json::parse(R"({"model_type": ")" + family + "\"}", "a test"));
  model.blocks.resize(layers, model.blocks.front());
  return model;
}

engine::Layout planned_layout(const options::Options& options, const model::DecoderConfig& model,
                              int64_t ranks, DeviceKind device) {
  return plan_layout(options, model, std::vector<int>(ranks), hints_of(device));
}

TEST(MemoryPlan, ShortCutsAgreeWithWholeStepsAndTheFloorStaysBelow) {
  std::mt19937 random(11);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  for (int draw = 0; draw < 16; ++draw) {
    const model::DecoderConfig model = planned_model(pick({"gpt2", "llama", "mixtral"}), 9);
    options::Options options;
    options.data.seq_len = 512;
    options.train.global_batch = pick({8, 50, 96});
    options.train.micro_batch = pick({1, 2});
    options.train.precision = pick({"fp32", "bf16"});
    options.train.recompute = pick({"none", "selective", "full"});
    options::Options::Parallel& parallel = options.parallel;
    parallel = {.tp = pick({1, 2}),
                .tp_mode = pick({"all_reduce", "reduce_scatter"}),
                .cp = pick({1, 2}),
                .ep = model.experts() > 0 ? 2 : 1,
                .pp = pick({1, 2, 4}),
                .schedule = pick({"afab", "1f1b", "zb1p", "zbv"}),
                .zero = pick({0, 1, 2, 3})};
    if (parallel.schedule == "1f1b") parallel.chunks = pick({1, 2});
    const DeviceModel device =
        pick({DeviceModel{}, {DeviceKind::cuda, 80, 108}, {DeviceKind::cuda, 90, 132}});
    const int64_t ranks = 2 * parallel.tp * parallel.cp * parallel.pp;
    const engine::Layout layout = planned_layout(options, model, ranks, device.kind);
    const plan::Workload work{model, layout, options.train.global_batch, device};
    SCOPED_TRACE(model.family + " " + engine::describe(layout) + " " + parallel.schedule);

    int64_t whole = 0;
    for (int64_t rank = 0; rank < ranks; rank += ranks / parallel.pp) {
      plan::DryRun run(work, static_cast<int>(rank));
      for (int step = 0; step < 2; ++step) run.step(INT64_MAX);
      whole = std::max(whole, run.held_bytes());
    }
    const plan::MemoryEstimate estimate = plan::estimate_memory(work);
    EXPECT_NEAR(static_cast<double>(estimate.peak_bytes) / static_cast<double>(whole), 1, 0.03);
    model::LayerTraces traces(model);
    const int64_t floor = std::ranges::max(plan::memory_floors(traces, work));
    EXPECT_LE(floor, estimate.used_bytes());
    EXPECT_GE(floor, estimate.used_bytes() / 2);
  }
}

TEST(MemoryPlan, TrafficCountsEveryMicroBatchOfTheStep) {
  const model::DecoderConfig model = planned_model("llama", 2);
  options::Options options;
  options.data.seq_len = 1024;
  options.train = {.global_batch = 4000, .micro_batch = 1, .precision = "bf16"};
  options.parallel.pp = 2;
  const engine::Layout layout = planned_layout(options, model, 4, DeviceKind::cuda);
  const plan::MemoryEstimate estimate = plan::estimate_memory({model, layout, 4000, {DeviceKind::cuda}}, 0);
  const auto sent = [&](parallel::MeshAxis axis) {
    return static_cast<double>(estimate.sent_bytes.at(static_cast<size_t>(axis)));
  };
  EXPECT_NEAR(sent(parallel::MeshAxis::pp), 2000.0 * 1024 * 2 * static_cast<double>(model.hidden_size), 2);
  // Half of the gradient goes out to be reduced, and the other half to be gathered.
  EXPECT_NEAR(sent(parallel::MeshAxis::dp) /
                  static_cast<double>(estimate.by_purpose[static_cast<size_t>(Purpose::gradients)]),
              1, 1e-3);
}

// The last stage has only the model's two full-attention blocks, with sliding windows before it.
TEST(LayerTimes, EachStageIsPricedByItsOwnLayers) {
  model::DecoderConfig model = planned_model("llama", 4);
  for (const int block : {0, 1}) model.blocks[block].attention.sliding_window = 1024;
  options::Options options;
  options.data.seq_len = 8192;
  options.train.precision = "bf16";
  options.parallel.pp = 2;
  options.parallel.stage_layers = {2, 2};
  plan::Cluster cluster = plan::gpu_cluster("h100", DType::bf16);
  cluster.constants = {.gemm_efficiency = 1, .attention_efficiency = 1, .memory_efficiency = 1};
  model::LayerTraces traces(model);
  std::vector<plan::PassTimes> stages =
      plan::LayerTimes(traces, cluster).by_stage(planned_layout(options, model, 2, DeviceKind::cuda), 8192);
  const auto flops = [&](int stage, plan::Spent on) {
    return stages[stage].forward[on] * cluster.flops / 8192;
  };
  EXPECT_NEAR(flops(0, plan::Spent::attention), 2 * 4 * 4096 * 960, 1);
  EXPECT_NEAR(flops(1, plan::Spent::attention), 2 * 4 * 4096 * 4096, 1);
  EXPECT_NEAR(flops(0, plan::Spent::gemm), 2.0 * 2 * 4096 * (4 * 4096 + 3 * 11008), 1);
}

}  // namespace
}  // namespace weft
