// Scoring a saved model on data.valid, outside a run.
#pragma once

#include "train/session.hpp"

namespace weft {

struct Evaluation {
  Validation validation;
  std::optional<int64_t> step;  // Only a checkpoint has one.
};

enum class Scored : uint8_t {
  newest_checkpoint,  // That in train.out, or model.from if there is none.
  model_from
};

Evaluation evaluate(const Options& options, const Machine& machine, Scored scored);

}  // namespace weft
