// All that a run starts from: its settings resolved, and its model, data and progress read and checked.
#pragma once

#include <optional>

#include "options/resolve_trainer.hpp"
#include "run/session.hpp"
#include "run/state/resume.hpp"

namespace weft::run {

// Refuses settings that are missing, or that contradict each other.
void check_complete(const options::Options& options);

struct RunSetup {
  // Collective. Writes nothing.
  RunSetup(const options::Options& given, const engine::Machine& machine,
           std::optional<io::CheckpointReader> own_checkpoint);

  // Logs the lines with which a run starts.
  void introduce(const parallel::ParameterStore& store) const;
  int64_t last_step() const { return options.train.last_step(); }
  // Adam's moments come from the model's checkpoint: on a resume, or by model.carry.
  bool loads_moments() const { return resumes || options.model.carry != "weights"; }

  // A resume of DPO goes on with its reference, and so does a branch that takes such a run's state.
  bool keeps_reference() const {
    return loads_moments() && model.checkpoint()->documents().contains(kReferenceDocument);
  }
  // Collective. For all the run's pairs, as `Session::prepare_reference`.
  void prepare_reference(Session& session, const std::function<bool()>& halts = {}) const;

  bool resumes;
  hf::ModelSource model;
  options::Options options;  // As they are recorded in the run folder.
  engine::Layout layout;
  data::Dataset training_data;
  engine::TrainerConfig trainer;
  std::optional<data::Dataset> validation_data;
  RunState state;
  std::vector<Change> changes;
};

}  // namespace weft::run
