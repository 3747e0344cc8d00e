// A model set up on this rank, ready for steps and validations.
#pragma once

#include <cmath>

#include "core/job.hpp"
#include "model/decoder.hpp"
#include "train/data/read_ahead.hpp"
#include "train/data/skip_list.hpp"
#include "train/models/model_source.hpp"
#include "train/settings/layout.hpp"
#include "train/state/run_state.hpp"
#include "train/validation.hpp"

namespace weft {

// What the command line chose to run on. It outlives everything else, even an error.
struct Machine {
  Job& job;
  Device& device;
  GroupMaker make_group;
  double peak_flops = 0;  // Of this rank, per second, in the run's precision. Zero is unknown.
  std::function<int64_t()> gpu_free_bytes{};  // With what the allocator holds. Empty on a CPU.
};

struct StepResult {
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  int64_t scored_tokens = 0;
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
  Session(const Machine& machine, const Layout& layout, const ModelSource& model, uint64_t seed,
          const SessionStart& start = {});

  // The checkpoint was, so the weights are not all there.
  bool damaged() const { return damaged_; }
  Decoder& decoder() { return decoder_; }
  Timeline& timeline() { return timeline_; }
  void review_routing(RoutingReview review) { review_routing_ = std::move(review); }
  // Optional. With it, every step's windows have been read before that step is called.
  void read_first_batch(const Options& options, const Dataset& data, Progress progress);
  // Takes the step after `progress.step`, advances the progress, and reads the next step's windows.
  // data.skip must be the same in all calls.
  StepResult step(const Options& options, const Dataset& data, Progress& progress);
  // Scores the first windows of each source, or with 0 all of them, once each. Gives up as soon as `halts`, a
  // collective, says so.
  std::optional<Validation> validate(const Dataset& data, int64_t most_windows,
                                     const std::function<bool()>& halts = {});

 private:
  void load(const ModelSource& model, const TensorSource& weights, const SessionStart& start);
  Range windows_of_next_step(const Options& options, Progress& progress);
  // One try at the step after `progress.step`, at the scaler's present scale.
  StepResult attempt(const Options& options, const std::vector<MicroBatch>& micro_batches,
                     int64_t scored_tokens, const Progress& progress);
  std::optional<Score> score(const WindowSource& source, int64_t count, const std::function<bool()>& halts);
  Dealing dealing() const { return {mesh_.place().dp, mesh_.shape().dp, micro_batch_}; }
  // Of the ranks that are dealt the same windows, one counts them.
  bool counts_windows() const;
  int64_t sum_over_data_ranks(int64_t count) const;

  Job& job_;
  int64_t micro_batch_;
  bool damaged_ = false;
  RoutingReview review_routing_;
  Timeline timeline_;
  Mesh mesh_;
  Decoder decoder_;
  std::optional<SkipList> skips_;
  ReadAhead next_batch_;
  // The next step's scored tokens on all ranks. NaN unless every rank could read its share ahead.
  double scored_ahead_ = NAN;
};

}  // namespace weft
