// All that a run starts from: its settings resolved, and its model, data and progress read and checked.
#pragma once

#include <optional>

#include "run/session.hpp"
#include "run/state/resume.hpp"

namespace weft::run {

// Refuses settings that are missing, or that contradict each other.
void check_complete(const options::Options& options);
// Fills in the length in steps, and the defaults that follow from it.
void resolve_length(options::Options& options, const data::Dataset& data);

struct RunSetup {
  // Collective. Writes nothing. train.device, train.precision and train.threads must be resolved.
  RunSetup(options::Options given, const engine::Machine& machine,
           std::optional<io::CheckpointReader> own_checkpoint);

  int64_t last_step() const;
  // Adam's moments come from the model's checkpoint: on a resume, or by model.carry.
  bool loads_moments() const { return resumes || options.model.carry != "weights"; }

  options::Options options;
  bool resumes;
  hf::ModelSource model;
  engine::Layout layout;
  data::Dataset training_data;
  std::optional<data::Dataset> validation_data;
  RunState state;
  std::vector<Change> changes;
};

}  // namespace weft::run
