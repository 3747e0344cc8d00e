// From a run's settings to its trainer's config, and back to the settings that are recorded.
#pragma once

#include <functional>

#include "engine/layout.hpp"
#include "engine/trainer_config.hpp"
#include "options/options.hpp"

namespace weft::options {

// From train.steps, train.tokens or train.epochs. Only the last needs the data.
int64_t steps_of_run(const Options& options, const std::function<int64_t()>& sequences_per_epoch);

// Scaling is on in fp16, and in bf16 if any of its keys is given.
std::optional<optim::LossScaleConfig> loss_scale_config(Options options, DType precision);
engine::TrainerConfig trainer_config(const Options& options, const engine::Layout& layout, int64_t steps);

// With the value that the run uses in place of every default that follows from something else.
Options as_recorded(Options options, const engine::Layout& layout, const engine::TrainerConfig& trainer);

}  // namespace weft::options
