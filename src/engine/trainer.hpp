// One rank's share of a model in training. It is handed micro-batches and gives back metrics, and knows no
// files, run-file keys or job control.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "engine/layout.hpp"
#include "engine/state_transfer.hpp"
#include "engine/trainer_config.hpp"
#include "model/decoder.hpp"
#include "model/head/preference_loss.hpp"

namespace weft::engine {

// What one rank computes and communicates with. Alone, a rank needs no groups.
struct RankResources {
  Device& device;
  int rank = 0;
  parallel::SizedGroupMaker make_group{};
  // Called when the groups have their memory, and before the model is allocated.
  std::function<void()> on_connected{};
  Device* host = nullptr;  // As in `ParameterStore`.
};

// This rank's part of one step. All ranks have equally many micro-batches, some of which may be empty.
struct Batch {
  const std::vector<model::MicroBatch>& micro_batches;
  int64_t loss_tokens = 0;  // Of the whole step, on all ranks.
  // Called between the backward pass and the update. What it returns joins the step's one all-reduce, as the
  // sum "ahead", which saves a caller that reads ahead a collective of its own.
  std::function<double()> before_update{};
};

struct StepResult {
  double loss = 0;  // For each loss token, or in DPO each pair.
  double grad_norm = 0;
  double lr = 0;
  int64_t loss_tokens = 0;
  int64_t tokens = 0;  // All that went through the model.
  double loss_scale = 1;
  bool skipped = false;   // The loss or a gradient was not finite, so no weight has changed.
  int64_t overflows = 0;  // Attempts that were repeated, at a lower loss scale or at the same one.
  std::optional<parallel::FixedPoint::Outcome> exact{};
  // The named metrics of the objective, the optimiser and the layers, summed over all ranks.
  std::map<std::string_view, std::vector<double>> sums{};
};

// Puts this rank's next micro-batches of an evaluation into its argument, or returns false at the end.
using MicroBatchSource = std::function<bool(std::vector<model::MicroBatch>&)>;

// Construction, `step` and `evaluate` are collective.
class Trainer {
 public:
  // The weights are allocated, and still have to be drawn or read.
  Trainer(const RankResources& resources, const model::DecoderConfig& model, const Layout& layout,
          const TrainerConfig& config = {});

  void draw_weights();

  // Takes the step after `state.step`, and advances the state. Unless the run is exact or has expert
  // parallelism, the host waits for the device once for each attempt.
  StepResult step(const Batch& batch, TrainerState& state);
  // The sums of the objective's metrics, over all ranks.
  std::map<std::string_view, double> evaluate(const MicroBatchSource& source);
  // The model's own scores of the pairs that this rank reports.
  model::ReferenceScores score_pairs(const MicroBatchSource& source);
  // DPO's. It must know every pair that a step or an evaluation gets.
  model::ReferenceScores& reference() { return reference_; }

  const Layout& layout() const { return layout_; }
  const TrainerConfig& config() const { return config_; }
  const parallel::Mesh& mesh() const { return mesh_; }
  model::Decoder& decoder() { return decoder_; }
  ModelState model_state() { return {decoder_.store(), optimizer_}; }
  ModelState trained_state() { return {decoder_.store(), optimizer_, false}; }
  Timeline& timeline() { return timeline_; }
  void review_routing(model::RoutingReview review) { review_routing_ = std::move(review); }

 private:
  std::unique_ptr<model::Objective> objective_for(int64_t loss_tokens, double loss_scale) const;
  parallel::Metrics run_evaluation(model::Objective& objective, const MicroBatchSource& source);
  // At the scaler's present scale.
  StepResult attempt(const Batch& batch, const TrainerState& state);
  StepResult attempt_in_range(const Batch& batch, TrainerState& state);

  Layout layout_;
  TrainerConfig config_;
  model::RoutingReview review_routing_;
  Timeline timeline_;
  parallel::Mesh mesh_;
  model::Decoder decoder_;
  optim::Optimizer optimizer_;
  model::ReferenceScores reference_;
};

}  // namespace weft::engine
