// A model set up on this rank, ready for steps and validations.
#pragma once

#include <cmath>

#include "data/sampling/read_ahead.hpp"
#include "engine/machine.hpp"
#include "hf/model_source.hpp"
#include "job/job.hpp"
#include "model/decoder.hpp"
#include "options/resolve_layout.hpp"
#include "run/skip_list.hpp"
#include "run/state/run_state.hpp"
#include "run/validation.hpp"

namespace weft::run {

struct StepResult {
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  int64_t loss_tokens = 0;
  double loss_scale = 1;
  bool skipped = false;
  int64_t overflows = 0;  // Tries that were repeated at a lower loss scale, or at the same one.
  // With experts: the balance loss before its coefficient, and the tokens sent to each, [layers, experts].
  double aux_loss = 0;
  std::vector<double> expert_load;
};

struct SessionStart {
  bool loads_moments = false;   // From the model's checkpoint.
  bool reports_damage = false;  // Through `damaged`. An error would leave NCCL's groups behind.
  std::function<void()>
      check_memory{};  // Called when NCCL has its memory, and before the model is allocated.
};

// All calls are collective.
class Session {
 public:
  // Loads the model's weights, or draws them from the seed. If any rank finds a checkpoint damaged, all
  // throw.
  Session(const engine::Machine& machine, const engine::Layout& layout, const hf::ModelSource& model,
          uint64_t seed, const SessionStart& start = {});

  // The checkpoint was, so the weights are not all there.
  bool damaged() const { return damaged_; }
  model::Decoder& decoder() { return decoder_; }
  Timeline& timeline() { return timeline_; }
  void review_routing(model::RoutingReview review) { review_routing_ = std::move(review); }
  // Optional. With it, every step's sequences have been read before that step is called.
  void read_first_batch(const options::Options& options, const data::Dataset& data, Progress progress);
  // Takes the step after `progress.step`, advances the progress, and reads the next step's sequences.
  // data.skip must be the same in all calls.
  StepResult step(const options::Options& options, const data::Dataset& data, Progress& progress);
  // Scores the first sequences of each source, or with 0 all of them, once each. Gives up as soon as `halts`,
  // a collective, says so.
  std::optional<Validation> validate(const data::Dataset& data, int64_t most_sequences,
                                     const std::function<bool()>& halts = {});

 private:
  void load(const hf::ModelSource& model, const io::TensorSource& weights, const SessionStart& start);
  Range sequences_of_next_step(const options::Options& options, Progress& progress);
  // One try at the step after `progress.step`, at the scaler's present scale.
  StepResult attempt(const options::Options& options, const std::vector<model::MicroBatch>& micro_batches,
                     int64_t loss_tokens, const Progress& progress);
  std::optional<Score> score(const data::SequenceSource& source, int64_t count,
                             const std::function<bool()>& halts);
  data::DpSampler sampler() const { return {mesh_.place().dp, mesh_.shape().dp, micro_batch_}; }
  // Of the ranks that are dealt the same sequences, one counts them.
  bool counts_sequences() const;
  int64_t sum_over_data_ranks(int64_t count) const;

  job::Job& job_;
  int64_t micro_batch_;
  bool damaged_ = false;
  model::RoutingReview review_routing_;
  Timeline timeline_;
  parallel::Mesh mesh_;
  model::Decoder decoder_;
  std::optional<SkipList> skips_;
  data::ReadAhead next_batch_;
  // The next step's loss tokens on all ranks. NaN unless every rank could read its share ahead.
  double loss_tokens_ahead_ = NAN;
};

}  // namespace weft::run
