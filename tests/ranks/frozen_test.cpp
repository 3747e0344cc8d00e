// Frozen parameters on four ranks: in training, in memory, in checkpoints and in the tools that look at them.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <regex>

#include "harness.hpp"
#include "io/safetensors/safetensors.hpp"
#include "options/resolve_trainer.hpp"
#include "options/run_file.hpp"
#include "run/state/run_state.hpp"
#include "run/watch/step_metrics.hpp"
#include "support/scratch.hpp"
#include "support/tiny_models.hpp"
#include "tools/export/model_export.hpp"
#include "tools/verify/verify_tensors.hpp"

namespace weft::test {
namespace {

using WholeTensors = std::map<std::string, std::vector<float>>;

// A run in which the parameters whose names hold a match of `frozen` are frozen.
struct Tuning {
  Tuning(const std::string& family, const Overrides& overrides, const std::string& frozen,
         const std::filesystem::path& checkpoint = {}, const engine::Machine& on = machine())
      : model(checkpoint.empty()
                  ? hf::ModelSource::from_config(scratch.write("config.json", tiny_config(family).dump()))
                  : hf::ModelSource::open(checkpoint)) {
    const options::Options options = options::read_run_file(scratch.write("run.toml", R"(
        data = {seq_len = 19}
        train = {steps = 4, global_batch = 8, micro_batch = 1, precision = "fp32"}
        optimizer = {lr = 1e-2})"),
                                                            overrides);
    engine::Layout layout =
        options::plan_layout(options, model.config(), on.job.rank_info().nodes, on.device.hints());
    if (!frozen.empty()) {
      layout.store.freezes = [pattern = std::regex(frozen)](const parallel::ParameterSpec& spec) {
        return std::regex_search(spec.name, pattern);
      };
    }
    session.emplace(on, layout, model, options::trainer_config(options, layout, options.train.steps),
                    run::SessionStart{.loads_moments = !checkpoint.empty()});
  }

  parallel::ParameterStore& store() { return session->decoder().store(); }
  engine::StepResult step() { return session->step(data, progress); }

  // Put together from all ranks. An element that no rank has is 0.
  WholeTensors whole(const parallel::BucketTensors& tensors) {
    WholeTensors all;
    for (const io::TensorInfo& tensor : engine::tensor_list(store())) {
      const Tensor sum = store().device().zeros(DType::fp32, tensor.rows(), tensor.cols());
      for (const parallel::Piece& piece : store().buckets().owned_pieces()) {
        if (store().spec(piece.id).name == tensor.name && piece.in(tensors))
          store().device().copy(piece.in(tensors), sum.slice(piece.box));
      }
      session->decoder().mesh().world().all_reduce(sum).wait();
      all[tensor.name] = download(sum);
    }
    return all;
  }
  WholeTensors weights() { return whole(store().weights().masters()); }
  WholeTensors gradients() { return whole(store().gradients().reduced()); }

  void save(const std::filesystem::path& folder) {
    io::ShardWriter shard(folder, machine().job.rank());
    session->trainer().model_state().write(shard);
    const std::vector<std::string> tables = machine().job.gather(shard.finish());
    io::Documents documents = hf::model_documents(model);
    documents[run::kStateDocument] = run::format_run_state({.precision = "bf16", .total_steps = 4});
    if (machine().job.leads())
      io::write_checkpoint_index(folder, session->trainer().model_state().contents(), tables, progress.step,
                                 documents);
    machine().job.sum(0);
  }

  Scratch scratch;
  hf::ModelSource model;
  data::Dataset data{random_documents(), {.seq_len = 19}};
  std::optional<run::Session> session;
  run::Progress progress;
};

void expect_the_rest_to_train_as_ever(const std::string& family, const Overrides& overrides,
                                      const std::string& frozen, double tolerance = 1e-4) {
  SCOPED_TRACE(fmt::format("{} {} {}", family, overrides, frozen));
  Tuning all(family, overrides, ""), some(family, overrides, frozen);
  const WholeTensors before = some.weights();
  const std::vector<Outcome::Values> held_before = held_values(some.session->trainer().model_state());
  const engine::StepResult wanted = all.step(), got = some.step();
  EXPECT_NEAR(got.loss, wanted.loss, 1e-5 * wanted.loss);

  const WholeTensors gradients = some.gradients(), reference = all.gradients();
  some.step();
  const WholeTensors after = some.weights();
  double squares = 0;
  int frozen_count = 0;
  for (parallel::ParameterId id = 0; id < some.store().parameter_count(); ++id) {
    const parallel::ParameterSpec& spec = some.store().spec(id);
    SCOPED_TRACE(spec.name);
    EXPECT_EQ(after.at(spec.name) == before.at(spec.name), spec.frozen);
    frozen_count += spec.frozen ? 1 : 0;
    if (spec.frozen) continue;
    expect_close(gradients.at(spec.name), reference.at(spec.name),
                 {.absolute = tolerance / 100, .of_largest = tolerance});
    for (const double value : gradients.at(spec.name)) squares += value * value;
  }
  EXPECT_GT(frozen_count, 0);
  EXPECT_NEAR(got.grad_norm, std::sqrt(squares) / got.loss_scale, 1e-6 * got.grad_norm);
  // Also the copies that this rank does not own.
  const std::vector<Outcome::Values> held = held_values(some.session->trainer().model_state());
  for (size_t i = 0; i < held.size(); ++i) {
    if (held[i].gradient.empty()) {
      EXPECT_EQ(held[i].master, held_before[i].master) << held[i].name;
    }
  }
}

// It parts Q, K and V, their biases, and gate and up.
constexpr const char* kScattered = "k_proj.weight|v_proj.bias|gate_proj|embed_tokens|1.input_layernorm";

TEST(Frozen, the_rest_gets_its_gradients_at_every_zero_stage) {
  for (const int stage : {0, 1, 2, 3}) {
    const std::string zero = fmt::format("parallel.zero={}", stage);
    expect_the_rest_to_train_as_ever("qwen2", {zero, "parallel.bucket_mb=0.004"}, kScattered);
    // No GEMM is parted, so only the order of the fp32 sums over the ranks differs.
    expect_the_rest_to_train_as_ever("llama", {zero, "parallel.zero_size=2", "train.precision=bf16"},
                                     "self_attn|norm|lm_head");
  }
}

TEST(Frozen, the_rest_gets_its_gradients_under_tp_pp_and_ep) {
  for (const char* plan : {"megatron", "column", "row", "mixed"})
    expect_the_rest_to_train_as_ever(
        "qwen2", {"parallel.tp=2", "parallel.zero=3", fmt::format("parallel.tp_plan={}", plan)}, kScattered);
  expect_the_rest_to_train_as_ever(
      "gpt2", {"parallel.tp=2", "parallel.tp_mode=reduce_scatter", "train.precision=fp16"},
      "c_attn.weight|c_proj.bias|ln_1.bias|wpe");
  // The whole first stage and with it the tied head; then everything but the tied pair.
  expect_the_rest_to_train_as_ever("gpt2", {"parallel.pp=2", "parallel.schedule=zb1p", "parallel.zero=2"},
                                   R"(wte|wpe|h\.0\.)");
  expect_the_rest_to_train_as_ever("gpt2", {"parallel.pp=2", "parallel.zero=3"}, R"(wpe|\.h\.|ln_f)");
  expect_the_rest_to_train_as_ever("mixtral", {"parallel.ep=2", "parallel.zero=3"}, "w1|w3");
  expect_the_rest_to_train_as_ever("mixtral", {"parallel.ep=2", "parallel.tp=2", "train.precision=bf16"},
                                   R"(w2|gate\.)");
}

TEST(Frozen, memory_is_only_the_weights_and_they_are_sharded_at_stage_3) {
  const auto bytes = [](int stage, const std::string& frozen) {
    const Tuning run("llama", {fmt::format("parallel.zero={}", stage), "train.precision=bf16"}, frozen);
    const Allocator& memory = machine().device.allocator();
    return std::array{memory.used_bytes(Purpose::weights), memory.used_bytes(Purpose::gradients),
                      memory.used_bytes(Purpose::optimizer)};
  };
  for (const int stage : {0, 1, 2, 3}) {
    const auto trained = bytes(stage, ""), blocks_frozen = bytes(stage, "layers"),
               rest_frozen = bytes(stage, "^(?!model.layers)");
    EXPECT_EQ(bytes(stage, "."), (std::array<int64_t, 3>{trained[0], 0, 0}));
    EXPECT_EQ(blocks_frozen[0], trained[0]);
    for (const int purpose : {1, 2}) {
      EXPECT_LT(blocks_frozen[purpose], trained[purpose]);
      EXPECT_EQ(blocks_frozen[purpose] + rest_frozen[purpose], trained[purpose]);
    }
  }
  EXPECT_LT(bytes(3, ".")[0], bytes(2, ".")[0] / 2);
}

TEST(Frozen, a_checkpoint_has_moments_of_the_rest_and_resumes_and_exports_every_bit) {
  const Scratch scratch;
  const std::filesystem::path folder = machine().job.broadcast(scratch.path().string());
  const Overrides layout{"parallel.tp=2", "parallel.zero=3", "train.precision=bf16"};
  const std::string frozen = "c_attn|wte";
  Tuning first("gpt2", layout, frozen);
  first.step();
  first.save(folder);
  const WholeTensors saved = first.weights();
  const io::CheckpointReader reader(folder);
  EXPECT_EQ(reader.source("optimizer/exp_avg").find("transformer.wte.weight"), nullptr);
  EXPECT_NE(reader.source("optimizer/exp_avg").find("transformer.wpe.weight"), nullptr);

  Tuning elsewhere("gpt2", {"parallel.pp=2", "parallel.zero=1", "train.precision=bf16"}, frozen, folder);
  EXPECT_EQ(elsewhere.weights(), saved);
  Tuning resumed("gpt2", layout, frozen, folder);
  resumed.progress = elsewhere.progress = first.progress;
  const double loss = first.step().loss;
  EXPECT_EQ(resumed.step().loss, loss);
  EXPECT_EQ(resumed.weights(), first.weights());
  EXPECT_NEAR(elsewhere.step().loss, loss, 0x1p-8 * loss);  // One rounding of bf16.
  expect_refusal([&] { Tuning("gpt2", layout, "", folder); },
                 "holds no /optimizer/exp_avg/transformer.wte.weight");

  const Scratch out;
  tools::export_model(folder, out / "model", DType::fp32);
  const auto exported = io::open_safetensors(out / "model");
  for (const io::TensorInfo& tensor : exported->tensors()) {
    std::vector<float> values(tensor.size());
    exported->read(tensor.name, tensor.whole(), values.data());
    EXPECT_EQ(values, saved.at(tensor.name)) << tensor.name;
  }
  machine().job.sum(0);  // Rank 0's folder must outlive the others' reading.
}

TEST(Frozen, layer_norms_and_verify_see_the_weights_and_no_gradient) {
  const std::unique_ptr<job::Job> solo = job::make_solo_job();
  Tuning split("llama", {"parallel.tp=2", "parallel.zero=3", "train.precision=bf16"}, R"(layers\.0\.)");
  Tuning alone("llama", {}, "", {}, {*solo, machine().device});
  parallel::ParameterStore* whole = machine().job.leads() ? &alone.store() : nullptr;
  tools::copy_weights(machine().job, split.store(), whole);
  const WholeTensors weights = split.weights();
  if (whole != nullptr) {
    EXPECT_EQ(alone.weights(), weights);
  }
  split.step();
  alone.step();
  const std::vector<double> errors = tools::gradient_errors(machine().job, {&split.store()}, {whole});
  for (int id = 0; id < std::ssize(errors); ++id) {
    EXPECT_EQ(errors[id] == 0, split.store().spec(id).frozen);
    EXPECT_TRUE(std::isfinite(errors[id]));
  }

  Json row = Json::object();
  run::add_layer_norms(machine().job, split.session->decoder(), 1, row);
  if (whole == nullptr) return;
  double squares = 0;
  for (const auto& [name, values] : weights) {
    for (const double value : values) squares += name.starts_with("model.layers.0.") ? value * value : 0;
  }
  EXPECT_NEAR(row["layer_weight_norms"]["model.layers.0"].as_double(), std::sqrt(squares), 1e-9);
  EXPECT_EQ(row["layer_grad_norms"]["model.layers.0"].as_double(), 0);
  EXPECT_GT(row["layer_grad_norms"]["model.layers.1"].as_double(), 0);
}

}  // namespace
}  // namespace weft::test
