// The kernels of an MoE: routing tokens, and unpermuting what their experts return.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/experts.cpp"
#include <hwy/foreach_target.h>

#include "base/error.hpp"
#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

template <class T>
T* row_of(const Tensor& tensor, int64_t row) {
  return tensor.as<T>() + row * tensor.stride;
}

// An insertion sort that keeps the first k. A comparison with a NaN is false, which still leaves k different
// numbers.
void choose_largest(const float* values, int64_t count, int32_t* chosen, int64_t k) {
  for (int64_t next = 0; next < count; ++next) {
    int64_t place = std::min(next, k);
    for (; place > 0 && values[next] > values[chosen[place - 1]]; --place) {
      if (place < k) chosen[place] = chosen[place - 1];
    }
    if (place < k) chosen[place] = static_cast<int32_t>(next);
  }
}

void softmax_row(Row logits, Row probabilities, int64_t count) {
  Floats maximum = splat(kMinusInfinity), sum = splat(0);
  for_lanes(count,
            [&](Lanes at) WEFT_INLINE { maximum = hn::Max(maximum, at.pad(logits[at], kMinusInfinity)); });
  maximum = hn::MaxOfLanes(kF32, maximum);
  float terms[kMostRoutedExperts];
  for_lanes(count, [&](Lanes at) WEFT_INLINE {
    const Floats term = at.pad(exponential(hn::Sub(logits[at], maximum)), 0);
    store(term, terms + at.first);
    sum = hn::Add(sum, term);
  });
  sum = splat(sum_of(sum));
  for_lanes(count,
            [&](Lanes at) WEFT_INLINE { probabilities.set(at, hn::Div(load(terms + at.first), sum)); });
}

void choose_by_sigmoids(const Scoring& scoring, const float* probabilities, int64_t count, int32_t* chosen,
                        int64_t k) {
  float scores[kMostRoutedExperts], ratings[kMostExpertGroups];
  for (int64_t i = 0; i < count; ++i)
    scores[i] = probabilities[i] + (scoring.choice_bias ? scoring.choice_bias.as<float>()[i] : 0);
  if (scoring.top_groups < scoring.groups) {
    const int64_t size = count / scoring.groups;
    int32_t order[kMostExpertGroups];
    for (int64_t group = 0; group < scoring.groups; ++group) {
      const float* own = scores + group * size;
      choose_largest(own, size, order, 2);
      ratings[group] = own[order[0]] + own[order[1]];
    }
    choose_largest(ratings, scoring.groups, order, scoring.groups);
    for (int64_t i = scoring.top_groups; i < scoring.groups; ++i)
      std::fill_n(scores + order[i] * size, size, kMinusInfinity);
  }
  choose_largest(scores, count, chosen, k);
}

float weight_scale(const Scoring& scoring, int32_t expert) {
  return scoring.scale * (scoring.expert_scales ? scoring.expert_scales.as<float>()[expert] : 1);
}

float sum_of_chosen(const float* probabilities, const int32_t* chosen, int64_t k) {
  float sum = kLeastWeightSum;
  for (int64_t j = 0; j < k; ++j) sum += probabilities[chosen[j]];
  return sum;
}

// Adds what comes through a token's weights to the gradient of its probabilities. Weights w = p / s, with s
// the sum of the chosen p, pass on (dw − Σ w·dw) / s.
void add_weight_gradients(const RouteBackward& call, int64_t token, float* gradient) {
  const int64_t k = call.experts.cols;
  const auto* chosen = row_of<int32_t>(call.experts, token);
  const auto* probabilities = row_of<float>(call.probabilities, token);
  const auto* dweights = row_of<float>(call.dweights, token);
  const auto dweight = [&](int64_t j) { return dweights[j] * weight_scale(call.scoring, chosen[j]); };
  float divisor = 1, mean = 0;
  if (call.normalizes) {
    divisor = sum_of_chosen(probabilities, chosen, k);
    for (int64_t j = 0; j < k; ++j) mean += probabilities[chosen[j]] / divisor * dweight(j);
  }
  for (int64_t j = 0; j < k; ++j) gradient[chosen[j]] += (dweight(j) - mean) / divisor;
  if (!call.scale_terms) return;
  auto* terms = row_of<float>(call.scale_terms, token);
  std::fill_n(terms, call.scale_terms.cols, 0.0F);
  for (int64_t j = 0; j < k; ++j)
    terms[chosen[j]] = dweights[j] * call.scoring.scale * probabilities[chosen[j]] / divisor;
}

// The last one that starts at or before the token; any others that start there are empty.
int64_t sequence_of(const Tensor& bounds, int64_t token) {
  const auto* starts = bounds.as<int32_t>();
  return std::upper_bound(starts, starts + bounds.rows, token) - starts - 1;
}

}  // namespace

void route(Workers& workers, const Route& call) {
  const int64_t experts = call.logits.cols, k = call.experts.cols;
  WEFT_ASSERT(k <= experts && experts <= kMostRoutedExperts);
  workers.for_rows(call.logits.rows, experts * k, [&](int64_t token) {
    auto* chosen = row_of<int32_t>(call.experts, token);
    const Row logits(call.logits, token), output(call.probabilities, token);
    const auto* probabilities = row_of<float>(call.probabilities, token);
    if (call.scoring.sigmoid) {
      for_lanes(experts, [&](Lanes at) WEFT_INLINE { output.set(at, sigmoid(logits[at]).value); });
      if (!call.is_given) choose_by_sigmoids(call.scoring, probabilities, experts, chosen, k);
    } else {
      // By the logits, which still differ where the probabilities round to the same number.
      if (!call.is_given) choose_largest(row_of<float>(call.logits, token), experts, chosen, k);
      softmax_row(logits, output, experts);
    }
    const float divisor = call.normalizes ? sum_of_chosen(probabilities, chosen, k) : 1;
    auto* weights = row_of<float>(call.weights, token);
    for (int64_t j = 0; j < k; ++j)
      weights[j] = probabilities[chosen[j]] / divisor * weight_scale(call.scoring, chosen[j]);
  });
}

void route_sums(Workers& workers, const RouteSums& call) {
  const int64_t experts = call.probabilities.cols, sequences = call.sums.rows;
  WEFT_ASSERT(experts <= kMostRoutedExperts);
  if (sequences == 0) return;
  const auto* bounds = call.bounds.as<int32_t>();
  workers.for_rows(sequences, call.probabilities.size() / sequences, [&](int64_t sequence) {
    // In fp64, so that the error does not grow with the sequence.
    double sums[2 * kMostRoutedExperts];
    std::fill_n(sums, 2 * experts, 0.0);
    for (int64_t token = bounds[sequence]; token < bounds[sequence + 1]; ++token) {
      const auto* chosen = row_of<int32_t>(call.experts, token);
      const auto* probabilities = row_of<float>(call.probabilities, token);
      for (int64_t j = 0; j < call.experts.cols; ++j) sums[chosen[j]] += 1;
      for (int64_t expert = 0; expert < experts; ++expert) sums[experts + expert] += probabilities[expert];
    }
    std::transform(sums, sums + 2 * experts, row_of<float>(call.sums, sequence),
                   [](double sum) { return static_cast<float>(sum); });
  });
}

void balance_loss(Workers& /*workers*/, const BalanceLoss& call) {
  const int64_t experts = call.sums.cols / 2;
  for (int64_t sequence = 0; sequence < call.sums.rows; ++sequence) {
    const float* sums = row_of<float>(call.sums, sequence);
    const double tokens =
        std::max(1.0, std::accumulate(sums, sums + experts, 0.0) / static_cast<double>(call.k));
    for (int64_t expert = 0; expert < experts; ++expert) {
      const double slope = static_cast<double>(experts) * sums[expert] / (tokens * tokens * call.layers);
      if (call.slopes)
        row_of<float>(call.slopes, sequence)[expert] = static_cast<float>(slope * call.gradient_scale);
      if (call.loss) *call.loss.as<double>() += slope * sums[experts + expert];
      if (call.load) call.load.as<double>()[expert] += sums[expert];
    }
  }
}

// A counting sort.
void sort_by_expert(Workers& /*workers*/, const SortByExpert& call) {
  const int64_t count = call.experts.size(), experts = call.offsets.size() - 1;
  WEFT_ASSERT(experts <= kMostRoutedExperts);
  const auto* chosen = call.experts.as<int32_t>();
  auto* offsets = call.offsets.as<int32_t>();
  std::fill_n(offsets, experts + 1, 0);
  for (int64_t i = 0; i < count; ++i) ++offsets[chosen[i] + 1];
  std::partial_sum(offsets, offsets + experts + 1, offsets);
  int32_t next_row[kMostRoutedExperts];
  std::copy_n(offsets, experts, next_row);
  for (int32_t token = 0, i = 0; token < call.experts.rows; ++token) {
    for (int64_t j = 0; j < call.experts.cols; ++j, ++i) {
      const int32_t slot = call.slots.as<int32_t>()[i] = next_row[chosen[i]]++;
      call.tokens.as<int32_t>()[slot] = token;
    }
  }
}

// With g the gradient of the probabilities p: dlogits = p·(g − Σ p·g), or for sigmoids p·(g − p·g).
void route_backward(Workers& workers, const RouteBackward& call) {
  const int64_t experts = call.probabilities.cols;
  WEFT_ASSERT(experts <= kMostRoutedExperts);
  workers.for_rows(call.probabilities.rows, experts, [&](int64_t token) {
    const Row probabilities(call.probabilities, token), dlogits(call.dlogits, token);
    const Row slopes(call.slopes, call.slopes ? sequence_of(call.bounds, token) : 0);
    float gradient[kMostRoutedExperts];
    for_lanes(experts,
              [&](Lanes at) WEFT_INLINE { store(slopes ? slopes[at] : splat(0), gradient + at.first); });
    add_weight_gradients(call, token, gradient);
    Floats dot = splat(0);
    for_lanes(experts, [&](Lanes at) WEFT_INLINE {
      dot = hn::MulAdd(probabilities[at], load(gradient + at.first), dot);
    });
    const Floats mean = splat(sum_of(dot));
    for_lanes(experts, [&](Lanes at) WEFT_INLINE {
      const Floats p = probabilities[at], g = load(gradient + at.first);
      dlogits.set(at, hn::Mul(p, hn::Sub(g, call.scoring.sigmoid ? hn::Mul(p, g) : mean)));
    });
  });
}

void unpermute(Workers& workers, const Unpermute& call) {
  const int64_t k = call.slots.cols, width = call.y.cols;
  workers.for_rows(call.y.rows, k * width, [&](int64_t token) {
    const auto* slots = row_of<int32_t>(call.slots, token);
    const float* weights = call.weights ? row_of<float>(call.weights, token) : nullptr;
    constexpr int64_t kPiece = 2048;
    float sums[kPiece];
    for (int64_t first = 0; first < width; first += kPiece) {
      const int64_t count = std::min(kPiece, width - first);
      const Row addend(call.addend, token, first);
      for_lanes(count, [&](Lanes at) WEFT_INLINE { store(addend ? addend[at] : splat(0), sums + at.first); });
      for (int64_t j = 0; j < k; ++j) {
        const Row row(call.rows, slots[j], first);
        const Floats weight = splat(weights != nullptr ? weights[j] : 1);
        for_lanes(count, [&](Lanes at) WEFT_INLINE {
          store(hn::MulAdd(weight, row[at], load(sums + at.first)), sums + at.first);
        });
      }
      copy_row(Row(sums), Row(call.y, token, first), count);
    }
  });
}

void unpermute_backward(Workers& workers, const UnpermuteBackward& call) {
  const int64_t k = call.slots.cols, width = call.dy.cols;
  workers.for_rows(call.dy.rows, k * width, [&](int64_t token) {
    const Row dy(call.dy, token);
    for (int64_t j = 0; j < k; ++j) {
      const int64_t slot = row_of<int32_t>(call.slots, token)[j];
      const Row row(call.rows, slot), drow(call.drows, slot);
      const Floats weight = splat(row_of<float>(call.weights, token)[j]);
      Floats dot = splat(0);
      for_lanes(width, [&](Lanes at) WEFT_INLINE {
        const Floats incoming = dy[at];
        dot = hn::MulAdd(row[at], incoming, dot);
        drow.set(at, hn::Mul(weight, incoming));
      });
      row_of<float>(call.dweights, token)[j] = sum_of(dot);
    }
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
