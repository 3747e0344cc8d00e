#include "model/head/preference_loss.hpp"

#include <cmath>
#include <cstring>

#include "base/error.hpp"

namespace weft::model {
namespace {

constexpr int64_t kScoresVersion = 1;

struct StoredScores {
  uint64_t key;
  ReferenceScores::Scores scores;
};

// stats: [shards·rows, 3]
double log_probability(const std::vector<float>& stats, int64_t rows, int64_t row) {
  double maximum = -std::numeric_limits<double>::infinity(), sum = 0, target = 0;
  for (int64_t at = 3 * row; at < std::ssize(stats); at += 3 * rows)
    maximum = std::max<double>(maximum, stats[at]);
  for (int64_t at = 3 * row; at < std::ssize(stats); at += 3 * rows) {
    sum += stats[at + 1] * std::exp(stats[at] - maximum);
    target += stats[at + 2];
  }
  return target - maximum - std::log(sum);
}

}  // namespace

uint64_t ReferenceScores::key_of(const Sequence& pair) {
  uint64_t key = pair.document_starts.back();
  for (size_t i = 0; i < pair.ids.size(); ++i)
    key = subkey(key, static_cast<uint64_t>(pair.ids[i]) << 32 | static_cast<uint32_t>(pair.targets[i]));
  return key;
}

// A pair that comes twice may be rounded in two ways. Which of those stays must not depend on the layout.
void ReferenceScores::keep(uint64_t key, const Scores& scores) {
  Scores& kept = scores_.try_emplace(key, scores).first->second;
  kept = std::min(kept, scores);
}

ReferenceScores::Scores ReferenceScores::of(const Sequence& pair) const {
  const auto found = scores_.find(key_of(pair));
  return found != scores_.end() ? found->second : Scores{NAN, NAN};
}

std::string ReferenceScores::bytes() const {
  std::string all(reinterpret_cast<const char*>(&kScoresVersion), sizeof kScoresVersion);
  for (const auto& [key, scores] : scores_) {
    const StoredScores stored{key, scores};
    all.append(reinterpret_cast<const char*>(&stored), sizeof stored);
  }
  return all;
}

void ReferenceScores::add_bytes(std::string_view bytes, const std::string& origin) {
  int64_t version = 0;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&version), sizeof version));
  if (version != kScoresVersion)
    refuse("{} has DPO's reference in version {}; use a newer weft", origin, version);
  for (StoredScores stored{}; !bytes.empty(); keep(stored.key, stored.scores))
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&stored), sizeof stored));
}

parallel::Metrics::Fields PreferenceLoss::metrics() const {
  return {{.name = "loss", .from_host = true},
          {.name = "reward_margin", .from_host = true},
          {.name = "reward_accuracy", .from_host = true}};
}

void PreferenceLoss::preview(const parallel::ParallelContext& context, ForwardContext& forward,
                             const Logits& logits) {
  stats_[logits.rows.begin] = {
      logits.rows, softmax_stats_of(context.device, logits, forward.batch.targets().slice_rows(logits.rows))};
}

std::vector<double> PreferenceLoss::log_probabilities(const parallel::ParallelContext& context,
                                                      ForwardContext& forward) {
  std::vector<double> sums(2 * forward.sequences.size());
  for (const auto& [first, slice] : stats_) {
    const auto& [rows, on_device] = slice;
    std::vector<float> stats(on_device.size());
    context.device.download(on_device, stats.data());
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (forward.batch.host_targets()[row] != kIgnoreIndex)
        sums[forward.batch.document_numbers()[row]] += log_probability(stats, rows.size(), row - first);
    }
  }
  Group& group = context.mesh.cp();
  if (group.size() == 1 || sums.empty()) return sums;
  // The host adds the ranks' terms, so that their order is fixed.
  const Tensor shared =
      context.device.allocate(DType::fp64, group.size(), std::ssize(sums), Purpose::workspace);
  context.device.upload(sums.data(), group.own_part(shared));
  group.all_gather(shared).wait();
  std::vector<double> terms(shared.size());
  context.device.download(shared, terms.data());
  std::ranges::fill(sums, 0);
  for (size_t i = 0; i < terms.size(); ++i) sums[i % sums.size()] += terms[i];
  return sums;
}

void PreferenceLoss::end_preview(const parallel::ParallelContext& context, ForwardContext& forward) {
  const std::vector<double> sums = log_probabilities(context, forward);
  const bool reports = context.mesh.place().tp == 0 && context.mesh.place().cp == 0;
  std::vector<double> weights;
  for (size_t i = 0; i < forward.sequences.size(); ++i) {
    const auto [chosen, rejected] = reference_.of(forward.sequences[i]);
    const double margin = beta_ * ((sums[2 * i] - chosen) - (sums[2 * i + 1] - rejected));
    weights.push_back(gradient_scale_ * beta_ / (1 + std::exp(margin)));
    if (!reports) continue;
    own_scores_.add(forward.sequences[i], {sums[2 * i], sums[2 * i + 1]});
    parallel::Metrics& metrics = *forward.pass.metrics;
    metrics.add("loss", std::log1p(std::exp(-std::abs(margin))) + std::max(-margin, 0.0));
    metrics.add("reward_margin", margin);
    metrics.add("reward_accuracy", margin > 0 ? 1 : 0);
  }
  // Cross entropy is −log p, so a rejected answer's counts against the loss.
  row_scales_.clear();
  for (const int32_t document : forward.batch.document_numbers())
    row_scales_.push_back(
        static_cast<float>(document % 2 == 0 ? weights[document / 2] : -weights[document / 2]));
  if (!forward.trains()) stats_.clear();
}

Tensor PreferenceLoss::consume(const parallel::ParallelContext& context, ForwardContext& forward,
                               const Logits& logits) {
  Device& device = context.device;
  const Tensor row_scales = device.allocate(DType::fp32, 1, logits.rows.size());
  device.upload(&row_scales_[logits.rows.begin], row_scales);
  const Tensor stats = stats_.extract(logits.rows.begin).mapped().second;
  device.cross_entropy({.logits = logits.values,
                        .targets = forward.batch.targets().slice_rows(logits.rows),
                        .first_id = logits.first_id,
                        .stats = stats,
                        .loss = device.zeros(DType::fp64, 1, 1),
                        .dlogits = logits.gradient,
                        .row_scales = row_scales});
  return logits.gradient;
}

}  // namespace weft::model
