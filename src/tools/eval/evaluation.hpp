// Scoring a saved model on data.valid, outside a run.
#pragma once

#include "run/session.hpp"

namespace weft::tools {

struct Evaluation {
  run::Validation validation;
  std::optional<int64_t> step;  // Only a checkpoint has one.
};

enum class EvalWeights : uint8_t {
  newest_checkpoint,  // That in train.out, or model.from if there is none.
  model_from
};

Evaluation evaluate(const options::Options& options, const engine::Machine& machine, EvalWeights weights);

}  // namespace weft::tools
