// From a run's settings to what it trains of its model.
#pragma once

#include "hf/model_source.hpp"
#include "options/options.hpp"

namespace weft::options {

// Gives the model its `Tuning`, and any adapter to start from. Refuses settings that contradict each other,
// and names or globs that match nothing. With `keeps_adapter`, as in `ModelEdits`, a checkpoint's adapter is
// the run's.
void apply_tuning(const Options& options, hf::ModelSource& model, bool keeps_adapter = false);

// Without the keys that say how a model is changed or trained in part, for one that is only scored as it
// stands.
Options without_tuning(Options options);

}  // namespace weft::options
