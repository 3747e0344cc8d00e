// A trainer whose weights and batches come from a run's files.
#pragma once

#include <cmath>

#include "data/sampling/read_ahead.hpp"
#include "engine/machine.hpp"
#include "engine/trainer.hpp"
#include "hf/model_source.hpp"
#include "options/resolve_layout.hpp"
#include "run/skip_list.hpp"
#include "run/starting_weights.hpp"
#include "run/validation.hpp"

namespace weft::run {

// In a checkpoint of DPO.
constexpr const char* kReferenceDocument = "dpo_reference.bin";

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
  // It reads from the model, which must still be there.
  // Null if all were drawn.
  const io::TensorSource* starting_weights() const {
    return starting_weights_ ? &*starting_weights_ : nullptr;
  }
  // For DPO: makes the model as it is now the reference for these pairs. False if `halts` ended that.
  bool take_reference(const std::function<model::Sequence(int64_t)>& pair_of, int64_t count,
                      const std::function<bool()>& halts = {});
  // The same for all pairs of `data`. Given a checkpoint, it has the reference instead, and must know them
  // all.
  bool prepare_reference(const data::Dataset& data, const io::CheckpointReader* checkpoint,
                         const std::function<bool()>& halts = {});
  // Optional. With it, every step's sequences have been read before that step is called.
  void read_first_batch(const data::Dataset& data, Progress progress);
  // Takes the step after `progress.step`, advances the progress, and reads the next step's sequences.
  engine::StepResult step(const data::Dataset& data, Progress& progress);
  // Scores the first sequences of each source, or with 0 all of them, once each. Gives up as soon as `halts`,
  // a collective, says so.
  std::optional<Validation> validate(const data::Dataset& data, int64_t most_sequences,
                                     const std::function<bool()>& halts = {});

 private:
  void load(const hf::ModelSource& model, const SessionStart& start);
  // Hands out sequences from `next` on, and advances that, until there have been `count` or `halts`.
  engine::MicroBatchSource rounds_of(std::function<model::Sequence(int64_t)> sequence_of, int64_t count,
                                     int64_t& next, const std::function<bool()>& halts) const;
  Range sequences_of_next_step(Progress& progress) const;
  std::optional<Score> score(const data::SequenceSource& source, int64_t count,
                             const std::function<bool()>& halts);
  data::DpSampler sampler() const;
  // Of the ranks that have the same sequences, one counts their tokens, and the others give 0.
  int64_t own_term(int64_t tokens) const;

  job::HostGroup& job_;
  std::unique_ptr<Device> host_;  // If the optimiser is offloaded.
  engine::Trainer trainer_;
  std::optional<StartingWeights> starting_weights_;
  bool damaged_ = false;
  SkipList skips_;
  data::ReadAhead next_batch_;
  // The next step's loss tokens on all ranks. NaN unless every rank could read its share ahead.
  double loss_tokens_ahead_ = NAN;
};

}  // namespace weft::run
