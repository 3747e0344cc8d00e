// A trainer whose weights and batches come from a run's files.
#pragma once

#include <cmath>

#include "data/sampling/read_ahead.hpp"
#include "engine/machine.hpp"
#include "engine/trainer.hpp"
#include "hf/model_source.hpp"
#include "options/resolve_layout.hpp"
#include "run/skip_list.hpp"
#include "run/validation.hpp"

namespace weft::run {

struct SessionStart {
  std::vector<options::StepRange> skip{};  // The batches to pass over.
  bool loads_moments = false;              // From the model's checkpoint.
  bool reports_damage = false;             // Through `damaged`. An error would leave NCCL's groups behind.
  // Called when NCCL has its memory, and before the model is allocated.
  std::function<void()> check_memory{};
};

// All calls are collective.
class Session {
 public:
  // Loads the model's weights, or draws them from the seed. If any rank finds a checkpoint damaged, all
  // throw.
  Session(const engine::Machine& machine, const engine::Layout& layout, const hf::ModelSource& model,
          const engine::TrainerConfig& config = {}, const SessionStart& start = {});

  // The checkpoint was, so the weights are not all there.
  bool damaged() const { return damaged_; }
  engine::Trainer& trainer() { return trainer_; }
  model::Decoder& decoder() { return trainer_.decoder(); }
  // Optional. With it, every step's sequences have been read before that step is called.
  void read_first_batch(const data::Dataset& data, Progress progress);
  // Takes the step after `progress.step`, advances the progress, and reads the next step's sequences.
  engine::StepResult step(const data::Dataset& data, Progress& progress);
  // Scores the first sequences of each source, or with 0 all of them, once each. Gives up as soon as `halts`,
  // a collective, says so.
  std::optional<Validation> validate(const data::Dataset& data, int64_t most_sequences,
                                     const std::function<bool()>& halts = {});

 private:
  void load(const hf::ModelSource& model, const io::TensorSource& weights, const SessionStart& start);
  Range sequences_of_next_step(Progress& progress) const;
  std::optional<Score> score(const data::SequenceSource& source, int64_t count,
                             const std::function<bool()>& halts);
  data::DpSampler sampler() const;
  // Of the ranks that have the same sequences, one counts their tokens, and the others give 0.
  int64_t own_term(int64_t tokens) const;

  job::HostGroup& job_;
  engine::Trainer trainer_;
  bool damaged_ = false;
  SkipList skips_;
  data::ReadAhead next_batch_;
  // The next step's loss tokens on all ranks. NaN unless every rank could read its share ahead.
  double loss_tokens_ahead_ = NAN;
};

}  // namespace weft::run
