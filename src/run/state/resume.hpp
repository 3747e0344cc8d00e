// What a resumed run may change.
#pragma once

#include <string>
#include <vector>

#include "data/sampling/dataset.hpp"
#include "hf/model_source.hpp"
#include "options/options.hpp"
#include "run/state/run_state.hpp"

namespace weft::run {

struct Change {
  std::string key, before, after;
};

// The resolved settings that affect the result.
// `device` is its description, whose kind of processor is part of an exact run.
Settings result_settings(const options::Options& options, const data::Dataset& training_data,
                         std::string_view device);
// The instruction set or the GPU's model in a device's description.
std::string processor_in(std::string_view device);

// Whether the run took its ids from raw data by the rules of the first release.
bool has_first_rules(const Settings& settings);

// Whether a LoRA run's state holds only as long as the key does.
bool shapes_adapter(std::string_view key);

std::vector<Change> changed_settings(const Settings& before, const Settings& after);

// Compares the settings, and the model that they name, with those of `saved`, the run's checkpoint. Refuses
// any change unless train.allow_changes is set, and a change of the model's shape in any case. An allowed
// change of the config is applied to `saved`.
std::vector<Change> accept_changes(const options::Options& options, const Settings& now,
                                   hf::ModelSource& saved);

}  // namespace weft::run
