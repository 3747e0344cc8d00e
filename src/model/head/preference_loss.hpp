// DPO (Rafailov et al., 2023). A `Sequence` is a pair: the chosen document, and then the rejected one.
#pragma once

#include <array>
#include <map>
#include <string>

#include "model/head/objective.hpp"

namespace weft::model {

// The reference model's log-probabilities of both answers. A pair is known by its tokens, so the data may be
// reordered.
class ReferenceScores {
 public:
  using Scores = std::array<double, 2>;

  bool has(const Sequence& pair) const { return scores_.contains(key_of(pair)); }
  // NaN for an unknown pair.
  Scores of(const Sequence& pair) const;
  void add(const Sequence& pair, const Scores& scores) { keep(key_of(pair), scores); }

  // docs/reference/formats.md has the format.
  std::string bytes() const;
  void add_bytes(std::string_view bytes, const std::string& origin);

 private:
  static uint64_t key_of(const Sequence& pair);
  void keep(uint64_t key, const Scores& scores);

  std::map<uint64_t, Scores> scores_;
};

// Its metrics are sums over the pairs. The host waits for each micro-batch's scores, and works out the pairs'
// weights.
class PreferenceLoss final : public Objective {
 public:
  // `gradient_scale` is the loss scale over the step's count of pairs.
  PreferenceLoss(const ReferenceScores& reference, double beta, double gradient_scale = 1)
      : reference_(reference), beta_(beta), gradient_scale_(gradient_scale) {}

  // Those of the model itself, for the pairs that this rank reports.
  const ReferenceScores& own_scores() const { return own_scores_; }

  parallel::Metrics::Fields metrics() const override;
  bool previews() const override { return true; }
  void preview(const parallel::ParallelContext& context, ForwardContext& forward,
               const Logits& logits) override;
  void end_preview(const parallel::ParallelContext& context, ForwardContext& forward) override;
  Tensor consume(const parallel::ParallelContext& context, ForwardContext& forward,
                 const Logits& logits) override;

 private:
  // Of the documents, over all cp ranks.
  std::vector<double> log_probabilities(const parallel::ParallelContext& context, ForwardContext& forward);

  const ReferenceScores& reference_;
  double beta_, gradient_scale_;
  ReferenceScores own_scores_;
  // Of the micro-batch in the head: each slice's softmax statistics by its first row, and each token's
  // factor.
  std::map<int64_t, std::pair<Range, Tensor>> stats_;
  std::vector<float> row_scales_;
};

}  // namespace weft::model
