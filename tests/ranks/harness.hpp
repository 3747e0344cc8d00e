// Runs a few training steps on some layout, and compares what every rank holds with a run on one rank.
#pragma once

#include <string>
#include <vector>

#include "train/session.hpp"

namespace weft::test {

// The job and device of this launch.
const Machine& machine();

std::vector<float> download(const Tensor& tensor);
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
  std::vector<StepResult> steps;
  Validation validation;
  std::vector<Values> pieces;  // After the last step.
};

// What this rank holds, as boxes of the global tensors.
std::vector<Outcome::Values> held_values(const ParameterStore& store);

Outcome run_on_all_ranks(const Json& config, const Overrides& overrides);
// Every rank runs it for itself. Settings of the `parallel` section are left out.
Outcome run_alone(const Json& config, const Overrides& overrides);

// `reference` must hold at least what `outcome` holds.
void expect_close(const Outcome& outcome, const Outcome& reference, double tolerance);
void expect_same_bits(const Outcome& outcome, const Outcome& reference);
void expect_same_as_one_rank(const Json& config, const Overrides& overrides);

}  // namespace weft::test
