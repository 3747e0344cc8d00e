#include "tools/generate/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.hpp"
#include "base/random.hpp"

namespace weft::tools {
namespace {

std::vector<int32_t> candidate_ids(std::span<const float> logits, const Sampling& sampling) {
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  const auto is_likelier = [&](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
  if (const int64_t most = sampling.temperature == 0 ? 1 : sampling.top_k;
      most > 0 && most < std::ssize(ids)) {
    std::nth_element(ids.begin(), ids.begin() + most, ids.end(), is_likelier);
    ids.resize(most);
  }
  if (sampling.top_p >= 1 || ids.size() == 1) return ids;

  std::sort(ids.begin(), ids.end(), is_likelier);
  std::vector<double> sums(ids.size());
  double sum = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    sum += std::exp((double{logits[ids[i]]} - logits[ids[0]]) / sampling.temperature);
    sums[i] = sum;
  }
  ids.resize(std::lower_bound(sums.begin(), sums.end() - 1, sampling.top_p * sum) - sums.begin() + 1);
  return ids;
}

}  // namespace

// The Gumbel-max trick: with that noise, the largest value is a draw from the softmax.
int32_t sample_token(std::span<const float> logits, const Sampling& sampling, int64_t number) {
  if (std::any_of(logits.begin(), logits.end(), [](float logit) { return std::isnan(logit); }))
    fail("the model's output is not a number; its weights may have diverged");
  const uint64_t key = subkey(sampling.seed, number);
  int32_t best = 0;
  double best_value = -HUGE_VAL;
  for (const int32_t id : candidate_ids(logits, sampling)) {
    const double uniform = (random_word(key, id) + 0.5) * 0x1p-32;
    const double value = logits[id] - sampling.temperature * std::log(-std::log(uniform));
    if (value > best_value) {
      best = id;
      best_value = value;
    }
  }
  return best;
}

}  // namespace weft::tools
