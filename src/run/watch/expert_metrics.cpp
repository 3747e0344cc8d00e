#include "run/watch/expert_metrics.hpp"

#include <algorithm>
#include <numeric>

namespace weft::run {

// A sum over the layers can look even while one layer has collapsed, so the worst layer has its own figure.
void add_expert_metrics(const engine::StepResult& result, int64_t experts, int64_t sequences, Json& row) {
  const std::vector<double>& load = result.sums.at("expert_load");
  const double total = std::max(1.0, std::reduce(load.begin(), load.end()));
  std::vector<double> shares(experts);
  double imbalance = 1;
  for (auto layer = load.begin(); layer != load.end(); layer += experts) {
    const double mean = std::reduce(layer, layer + experts) / static_cast<double>(experts);
    if (mean > 0) imbalance = std::max(imbalance, *std::max_element(layer, layer + experts) / mean);
    for (int64_t expert = 0; expert < experts; ++expert) shares[expert] += layer[expert];
  }
  for (double& share : shares) share /= total;
  row.set("aux_loss", result.sums.at("aux_loss")[0] / static_cast<double>(sequences))
      .set("expert_load", Json::array_of(shares))
      .set("expert_imbalance", imbalance);
}

}  // namespace weft::run
