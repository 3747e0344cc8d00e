#include "harness.hpp"

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <cmath>

#include "options/resolve_trainer.hpp"
#include "options/resolve_tuning.hpp"
#include "options/run_file.hpp"
#include "support/scratch.hpp"
#include "support/tiny_models.hpp"

namespace weft::test {
namespace {

// A large eps keeps Adam from hiding a wrongly scaled gradient.
constexpr const char* kRunFile = R"(
data = {seq_len = 19, attention = "document"}
train = {seed = 1, steps = 2, global_batch = 5, precision = "fp32"}
optimizer = {lr = 3e-3, eps = 1e-3}
)";

using Section = std::vector<float> Outcome::Values::*;
constexpr std::array<std::pair<const char*, Section>, 4> kSections{
    {{"gradient", &Outcome::Values::gradient},
     {"master", &Outcome::Values::master},
     {"exp_avg", &Outcome::Values::exp_avg},
     {"exp_avg_sq", &Outcome::Values::exp_avg_sq}}};

double largest_magnitude(const std::vector<float>& values) {
  double largest = 0;
  for (const float value : values) largest = std::max<double>(largest, std::abs(value));
  return largest;
}

void compare_piece(const Outcome::Values& got, const std::vector<Outcome::Values>& reference,
                   const Closeness& closeness) {
  int64_t compared = 0;
  for (const Outcome::Values& want : reference) {
    const Box shared = got.box.overlap(want.box);
    if (want.name != got.name || shared.size() == 0) continue;
    compared += shared.size();
    for (const auto& [title, section] : kSections) {
      ASSERT_EQ((got.*section).empty(), (want.*section).empty()) << title << " of " << got.name;
      if ((want.*section).empty()) continue;  // A buffer has only its values.
      const double limit = closeness.absolute + closeness.of_largest * largest_magnitude(want.*section);
      const auto at = [member = section](const Outcome::Values& piece, int64_t row, int64_t col) {
        return (piece.*
                member)[(row - piece.box.rows.begin) * piece.box.cols.size() + col - piece.box.cols.begin];
      };
      for (int64_t row = shared.rows.begin; row < shared.rows.end; ++row) {
        for (int64_t col = shared.cols.begin; col < shared.cols.end; ++col) {
          if (std::abs(at(got, row, col) - at(want, row, col)) <=
              limit + closeness.relative * std::abs(at(want, row, col)))
            continue;
          FAIL() << fmt::format("{} of {} at [{}, {}] is {}, not {}", title, got.name, row, col,
                                at(got, row, col), at(want, row, col));
        }
      }
    }
  }
  EXPECT_EQ(compared, got.box.size()) << got.name;
}

}  // namespace

std::vector<float> download(const Tensor& tensor, Device& device) {
  std::vector<float> stored(tensor.size());
  std::vector<float> values(tensor.size());
  device.download(tensor, stored.data());
  widen(stored.data(), tensor.dtype, values.data(), tensor.size());
  return values;
}

Tensor upload(const std::vector<float>& values, DType dtype, int64_t rows, int64_t cols) {
  Tensor tensor = machine().device.allocate(dtype, rows, cols);
  std::vector<float> stored(tensor.size());
  narrow(values.data(), stored.data(), dtype, tensor.size());
  machine().device.upload(stored.data(), tensor);
  return tensor;
}

std::vector<Outcome::Values> held_values(const engine::ModelState& state) {
  parallel::ParameterStore& store = state.store;
  std::vector<Outcome::Values> values;
  for (const parallel::Piece& piece : store.buckets().held_pieces()) {
    const auto in = [&](const parallel::BucketTensors& tensors) {
      return piece.in(tensors) ? download(piece.in(tensors), store.device()) : std::vector<float>();
    };
    values.push_back({store.spec(piece.id).name, piece.box, in(store.gradients().reduced()),
                      in(store.weights().masters()), in(state.optimizer.state()[0].tensors),
                      in(state.optimizer.state()[1].tensors)});
  }
  return values;
}

Outcome run_on(const engine::Machine& on, const Json& config, const Overrides& overrides,
               const model::RoutingReview& review) {
  const Scratch scratch;
  const options::Options options = options::read_run_file(scratch.write("run.toml", kRunFile), overrides);
  hf::ModelSource model = hf::ModelSource::from_config(scratch.write("config.json", config.dump()));
  options::apply_tuning(options, model);
  const data::Dataset data(random_documents(), {options.data.seq_len, options.data.attention == "document"});
  const engine::Layout layout =
      options::plan_layout(options, model.config(), on.job.rank_info().nodes, on.device.hints());
  run::Session session(on, layout, model, options::trainer_config(options, layout, options.train.steps));

  Outcome outcome{.label = fmt::format("{} {}", model.config().family, fmt::join(overrides, " "))};
  session.trainer().review_routing(review);
  run::Progress progress;
  while (progress.step < options.train.steps) outcome.steps.push_back(session.step(data, progress));
  outcome.validation = *session.validate(data, 3);
  outcome.pieces = held_values(session.trainer().model_state());
  return outcome;
}

Outcome run_on_all_ranks(const Json& config, const Overrides& overrides, const model::RoutingReview& review) {
  return run_on(machine(), config, overrides, review);
}

Outcome run_alone(const Json& config, const Overrides& overrides, const model::RoutingReview& review) {
  Overrides kept = overrides;
  std::erase_if(kept, [](const std::string& setting) { return setting.starts_with("parallel."); });
  const std::unique_ptr<job::Job> alone = job::make_solo_job();
  return run_on({*alone, machine().device}, config, kept, review);
}

void expect_close(const std::vector<float>& got, const std::vector<float>& want, const Closeness& closeness) {
  ASSERT_EQ(got.size(), want.size());
  const double limit = closeness.absolute + closeness.of_largest * largest_magnitude(want);
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_NEAR(got[i], want[i], limit + closeness.relative * std::abs(want[i])) << "element " << i;
  }
}

void expect_same_on_all_ranks(const std::vector<float>& values) {
  const std::string bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  EXPECT_TRUE(machine().job.broadcast(bytes) == bytes);
}

void expect_values_close(const std::vector<Outcome::Values>& pieces,
                         const std::vector<Outcome::Values>& reference, const Closeness& closeness) {
  for (const Outcome::Values& piece : pieces) compare_piece(piece, reference, closeness);
}

void expect_close(const Outcome& outcome, const Outcome& reference, double tolerance) {
  SCOPED_TRACE(outcome.label);
  ASSERT_EQ(outcome.steps.size(), reference.steps.size());
  for (size_t i = 0; i < outcome.steps.size(); ++i) {
    const engine::StepResult& want = reference.steps[i];
    EXPECT_NEAR(outcome.steps[i].loss, want.loss, tolerance / 10 * want.loss);
    EXPECT_NEAR(outcome.steps[i].grad_norm, want.grad_norm, tolerance * want.grad_norm);
    EXPECT_EQ(outcome.steps[i].loss_tokens, want.loss_tokens);
    const double aux_loss = want.sums.at("aux_loss")[0];
    EXPECT_NEAR(outcome.steps[i].sums.at("aux_loss")[0], aux_loss, tolerance / 10 * aux_loss);
    EXPECT_EQ(outcome.steps[i].sums.at("expert_load"), want.sums.at("expert_load"));
  }
  EXPECT_NEAR(outcome.validation.loss, reference.validation.loss, tolerance / 10 * reference.validation.loss);
  EXPECT_EQ(outcome.validation.tokens, reference.validation.tokens);
  // The absolute part is for tensors such as a key bias, whose true gradient is zero.
  expect_values_close(outcome.pieces, reference.pieces,
                      {.absolute = tolerance / 100, .of_largest = tolerance});
}

void expect_same_bits(const Outcome& outcome, const Outcome& reference) {
  expect_close(outcome, reference, 0);
}

void expect_same_as_one_rank(const Json& config, const Overrides& overrides) {
  expect_close(run_on_all_ranks(config, overrides), run_alone(config, overrides));
}

}  // namespace weft::test
