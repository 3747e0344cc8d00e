#include "run/validation.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace weft::run {

std::vector<int64_t> validation_sequences(const data::Dataset& data, int64_t most_sequences) {
  std::vector<int64_t> counts;
  for (const data::Dataset::Source& source : data.sources()) counts.push_back(source.sequences.sequences());
  if (most_sequences == 0) return counts;
  std::vector<size_t> by_size(counts.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::sort(by_size, {}, [&](size_t source) { return std::pair{counts[source], source}; });
  int64_t sources_left = std::ssize(counts);
  for (const size_t source : by_size) {
    counts[source] = std::min(counts[source], most_sequences / sources_left--);
    most_sequences -= counts[source];
  }
  return counts;
}

Validation sum_up(const data::Dataset& data, const std::vector<Score>& scores) {
  if (scores.size() == 1) return {scores[0]};
  constexpr std::array kMeans{&Score::loss, &Score::reward_margin, &Score::reward_accuracy};
  Validation total;
  double weighted = 0;
  for (size_t i = 0; i < scores.size(); ++i) {
    for (double Score::* mean : kMeans) total.*mean += scores[i].*mean * scores[i].weight();
    total.pairs += scores[i].pairs;
    total.tokens += scores[i].tokens;
    total.sources.emplace_back(data.sources()[i].name, scores[i]);
    weighted += scores[i].loss * data.sources()[i].share;
  }
  for (double Score::* mean : kMeans) total.*mean /= std::max(1.0, total.weight());
  if (data.is_weighted()) total.weighted_loss = weighted;
  return total;
}

void add_validation_fields(const Validation& validation, Json& row) {
  row.set("valid_loss", validation.loss).set("valid_tokens", validation.tokens);
  if (validation.pairs > 0)
    row.set("valid_reward_margin", validation.reward_margin)
        .set("valid_reward_accuracy", validation.reward_accuracy);
  if (validation.sources.empty()) return;
  Json losses = Json::object();
  Json tokens = Json::object();
  for (const auto& [name, score] : validation.sources) {
    losses.set(name, score.loss);
    tokens.set(name, score.tokens);
  }
  row.set("valid_loss_by_source", losses).set("valid_tokens_by_source", tokens);
  if (validation.weighted_loss) row.set("valid_loss_weighted", *validation.weighted_loss);
}

}  // namespace weft::run
