// Runs a few training steps on some layout, and compares what every rank holds with a run on one rank.
#pragma once

#include <string>
#include <vector>

#include "run/session.hpp"

namespace weft::test {

// The job and device of this launch.
const engine::Machine& machine();

std::vector<float> download(const Tensor& tensor, Device& device = machine().device);
Tensor upload(const std::vector<float>& values, DType dtype, int64_t rows, int64_t cols);

// Overrides of a small run, such as "train.micro_batch=2".
using Overrides = std::vector<std::string>;

struct Outcome {
  struct Values {
    std::string name;
    Box box;
    std::vector<float> gradient, master, exp_avg, exp_avg_sq;
  };
  std::string label;
  std::vector<engine::StepResult> steps;
  run::Validation validation;
  std::vector<Values> pieces;  // After the last step.
};

// What this rank holds, as boxes of the global tensors.
std::vector<Outcome::Values> held_values(const engine::ModelState& state);

Outcome run_on(const engine::Machine& on, const Json& config, const Overrides& overrides,
               const model::RoutingReview& review);
Outcome run_on_all_ranks(const Json& config, const Overrides& overrides,
                         const model::RoutingReview& review = {});
// Every rank runs it for itself. Settings of the `parallel` section are left out.
Outcome run_alone(const Json& config, const Overrides& overrides, const model::RoutingReview& review = {});

// |got − want| ≤ absolute + relative·|want| + of_largest·(the largest magnitude in the tensor). By default,
// equal.
struct Closeness {
  double absolute = 0;
  double relative = 0;
  double of_largest = 0;
};

void expect_close(const std::vector<float>& got, const std::vector<float>& want, const Closeness& closeness);
void expect_same_on_all_ranks(const std::vector<float>& values);
// In these, the reference must hold at least what the other holds.
void expect_values_close(const std::vector<Outcome::Values>& pieces,
                         const std::vector<Outcome::Values>& reference, const Closeness& closeness);
// The default allows some hundred fp32 roundings in another order, amplified by one update.
void expect_close(const Outcome& outcome, const Outcome& reference, double tolerance = 1e-4);
void expect_same_bits(const Outcome& outcome, const Outcome& reference);
void expect_same_as_one_rank(const Json& config, const Overrides& overrides);

}  // namespace weft::test
