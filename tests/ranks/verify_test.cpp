// `verify` passes sound layouts, and catches faults that are planted in the ranks' communication.
#include "tools/verify/verify.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "harness.hpp"
#include "options/run_file.hpp"
#include "support/scratch.hpp"
#include "support/tiny_models.hpp"

namespace weft::test {
namespace {

constexpr const char* kVerifiedRun = R"(
model = {config = "config.json"}
data = {train = "synthetic", seq_len = 19}
train = {steps = 10, global_batch = 5, precision = "fp32"}
)";

enum class Call : uint8_t { all_reduce, reduce_scatter };

// Multiplies the input of some collectives.
struct Fault {
  Call call;
  std::function<bool(const Tensor&)> strikes;
  float factor;
};

class FaultyGroup final : public Group {
 public:
  FaultyGroup(std::unique_ptr<Group> sound, const Fault& fault)
      : Group(sound->rank(), sound->size()), sound_(std::move(sound)), fault_(fault) {}

  Handle all_reduce(const Tensor& x) override { return sound_->all_reduce(spoiled(Call::all_reduce, x)); }
  Handle reduce_scatter(const Tensor& x) override {
    return sound_->reduce_scatter(spoiled(Call::reduce_scatter, x));
  }
  Handle all_gather(const Tensor& x) override { return sound_->all_gather(x); }
  Handle exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) override {
    return sound_->exchange(sends, receives);
  }

 private:
  Tensor spoiled(Call call, const Tensor& x) const {
    if (call != fault_.call || !fault_.strikes(x)) return x;
    std::vector<float> values = download(x);
    for (float& value : values) value *= fault_.factor;
    machine().device.copy(upload(values, x.dtype, x.rows, x.cols), x);
    return x;
  }

  std::unique_ptr<Group> sound_;
  const Fault& fault_;
};

engine::Machine with_fault(const Fault& fault) {
  return {machine().job, machine().device, [&fault](int color, int key, const GroupUse& use) {
            return std::make_unique<FaultyGroup>(machine().make_group(color, key, use), fault);
          }};
}

tools::Verdict run_verify(const Json& config, const Overrides& overrides,
                          const engine::Machine& on = machine()) {
  const Scratch scratch;
  scratch.write("config.json", config.dump());
  return tools::verify(options::read_run_file(scratch.write("run.toml", kVerifiedRun), overrides),
                       {.memory_bytes = 1 << 30}, on);
}

void expect_problem(const tools::Verdict& verdict, const std::string& words) {
  EXPECT_NE(verdict.problem.find(words), std::string::npos) << verdict.problem;
}

// With these buckets each linear layer is reduced alone, and only the MLP's fill 24 x 37 once or twice,
// padded.
const Overrides kOwnBuckets{"parallel.bucket_mb=0.0001"};
bool is_mlp_matrix(const Tensor& bucket) {
  const auto padded = [](int64_t matrices) { return round_up(matrices * 24 * 37, int64_t{16} * 4); };
  return bucket.size() == padded(1) || bucket.size() == padded(2);
}

TEST(Verify, SoundLayoutsAgreeInEveryPrecision) {
  const std::vector<std::pair<std::string, Overrides>> cases{
      {"gpt2", {"parallel.tp=2", "parallel.zero=3"}},
      {"llama", {"parallel.sp=2", "parallel.tp=2", "parallel.tp_mode=reduce_scatter"}},
      {"qwen2", {"parallel.pp=2", "parallel.schedule=zb1p", "parallel.zero=1"}},
      {"mixtral", {"parallel.ep=2", "parallel.tp=2", "train.recompute=full"}},
      {"qwen3_moe", {"parallel.ep=2", "parallel.sp=2", "parallel.zero=2"}}};
  for (const std::string precision : {"fp32", "bf16", "fp16", "fp8"}) {
    for (auto [family, overrides] : cases) {
      overrides.push_back("train.precision=" + precision);
      const tools::Verdict verdict =
          run_verify(precision == "fp8" ? fp8_config(family) : tiny_config(family), overrides);
      EXPECT_EQ(verdict.problem, "") << verdict.subject;
    }
  }
}

TEST(Verify, AWildOptimizerRaisesNoAlarm) {
  EXPECT_EQ(
      run_verify(tiny_config("gpt2"), {"parallel.tp=2", "optimizer.lr=10", "optimizer.eps=1e-20"}).problem,
      "");
}

TEST(Verify, AGradientThatIsOffByAThousandthIsNamed) {
  const Fault fault{Call::reduce_scatter, is_mlp_matrix, 1.001F};
  const tools::Verdict verdict = run_verify(tiny_config("llama"), kOwnBuckets, with_fault(fault));
  expect_problem(
      verdict,
      "at step 1 the layout disagrees with one rank in the gradient of model.layers.0.mlp.gate_proj.weight");
  if (!machine().job.leads()) return;
  for (const tools::Deviation& gradient : verdict.gradients) {
    const bool spoiled =
        gradient.name.find(".mlp.") != std::string::npos && gradient.name.ends_with(".weight");
    EXPECT_NEAR(gradient.error, spoiled ? 1e-3 : 0, 1e-5) << gradient.name;
  }
}

TEST(Verify, OneRanksLostGradientIsCaughtIn16Bits) {
  const Fault fault{Call::reduce_scatter, is_mlp_matrix, machine().job.rank() == 3 ? 0.0F : 1.0F};
  for (const std::string precision : {"bf16", "fp16"}) {
    expect_problem(
        run_verify(tiny_config("llama"), {kOwnBuckets[0], "train.precision=" + precision}, with_fault(fault)),
        "the gradient of model.layers.0.mlp.gate_proj.weight");
  }
}

TEST(Verify, OneRanksLostGradientIsCaughtInFp8) {
  const auto is_down_proj = [](const Tensor& bucket) { return bucket.size() == int64_t{32} * 64; };
  const Fault fault{Call::reduce_scatter, is_down_proj, machine().job.rank() == 3 ? 0.0F : 1.0F};
  expect_problem(run_verify(fp8_config("llama"), {kOwnBuckets[0], "train.precision=fp8"}, with_fault(fault)),
                 "the gradient of model.layers.0.");
}

TEST(Verify, AGradientThatIsNotANumberDisagrees) {
  const Fault fault{Call::reduce_scatter, is_mlp_matrix, std::numeric_limits<float>::quiet_NaN()};
  expect_problem(run_verify(tiny_config("llama"), kOwnBuckets, with_fault(fault)),
                 "gate_proj.weight (error inf");
}

TEST(Verify, FlipsWithinRoundingAreCountedOnceAndReplayed) {
  const Overrides overrides{"parallel.tp=4", "train.precision=bf16", "data.seq_len=50"};
  Overrides recomputing = overrides;
  recomputing.emplace_back("train.recompute=full");
  const tools::Verdict verdict = run_verify(tiny_config("mixtral"), overrides);
  EXPECT_EQ(verdict.problem, "");
  EXPECT_EQ(verdict.routed_tokens, 3 * 2 * 5 * 50);
  EXPECT_GT(verdict.flipped_tokens, 0);
  EXPECT_EQ(run_verify(tiny_config("mixtral"), recomputing).flipped_tokens, verdict.flipped_tokens);
}

TEST(Verify, AFlipBeyondRoundingIsCaughtInItsLayer) {
  // One tensor rank's term is lost from the activations that the router reads.
  const Fault fault{Call::all_reduce, [](const Tensor& x) { return x.cols == 24; },
                    machine().job.rank() % 2 == 0 ? 1.0F : 0.0F};
  const tools::Verdict verdict = run_verify(tiny_config("qwen3_moe"), {"parallel.tp=2"}, with_fault(fault));
  expect_problem(verdict, "routing margin (error");
  expect_problem(verdict, "layer 1 is the first to choose other experts");
}

}  // namespace
}  // namespace weft::test
