// What a validation covers, and how its result is reported.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "data/sampling/dataset.hpp"

namespace weft::run {

struct Score {
  double loss = 0;  // For each loss token, or in DPO each pair.
  int64_t tokens = 0, pairs = 0;
  double reward_margin = 0, reward_accuracy = 0;

  double weight() const { return static_cast<double>(pairs > 0 ? pairs : tokens); }
};

struct Validation : Score {
  // With several sources: each one's name and score, and if they have weights, the mean loss by those.
  std::vector<std::pair<std::string, Score>> sources;
  std::optional<double> weighted_loss;
};

// How many sequences of each source are scored: all with 0, and otherwise equal parts of `most_sequences`, in
// which what a small source leaves over goes to the others.
std::vector<int64_t> validation_sequences(const data::Dataset& data, int64_t most_sequences);

Validation sum_up(const data::Dataset& data, const std::vector<Score>& scores);

// Adds valid_loss, valid_tokens, DPO's fields and those of the sources.
void add_validation_fields(const Validation& validation, Json& row);

}  // namespace weft::run
