// The router of an MoE. A warp takes a token, since a row has at most 1,024 experts.
#include "cuda/kernels/common/grid.cuh"

namespace weft::cuda {
namespace {

// Calls body(col) at the start of each of this lane's runs in a row.
template <class Body>
WEFT_DEVICE void for_lane_runs(int64_t cols, const Body& body) {
#pragma unroll 1
  for (int col = lane_index() * kRun; col < cols; col += kWarpSize * kRun) body(col);
}

// The sum of term(j) over a token's choices. Every lane gets it.
template <class Term>
WEFT_DEVICE float sum_choices(int64_t choices, const Term& term) {
  float sum = 0;
#pragma unroll 1
  for (int j = lane_index(); j < choices; j += kWarpSize) sum += term(j);
  return warp_sum(sum);
}

// A `Scoring` as a kernel argument.
struct Scorer {
  bool sigmoid;
  View<float> choice_bias;
  int groups, top_groups;
  float scale;
  const float* expert_scales;

  explicit Scorer(const Scoring& scoring)
      : sigmoid(scoring.sigmoid),
        choice_bias(scoring.choice_bias),
        groups(scoring.groups),
        top_groups(scoring.top_groups),
        scale(scoring.scale),
        expert_scales(scoring.expert_scales.as<float>()) {}

  WEFT_DEVICE float weight_scale(int expert) const {
    return expert_scales != nullptr ? scale * expert_scales[expert] : scale;
  }
};

WEFT_DEVICE void sigmoids(const View<float>& logits, const View<float>& probabilities, int64_t token) {
  for_lane_runs(logits.cols, [&](int col) {
    Run run = logits.load(token, col);
    each([&](int i) { run.at[i] = 1 / (1 + expf(-run.at[i])); });
    probabilities.store(token, col, run);
  });
}

// A lane overwrites only logits that it alone reads.
WEFT_DEVICE void softmax(const View<float>& logits, const View<float>& probabilities, int64_t token) {
  float maximum = -INFINITY;
  for_lane_runs(logits.cols, [&](int col) {
    const Run run = logits.load(token, col);
    each([&](int i) { maximum = fmaxf(maximum, col + i < logits.cols ? run.at[i] : -INFINITY); });
  });
  maximum = warp_max(maximum);
  float sum = 0;
  for_lane_runs(logits.cols, [&](int col) {
    Run run = logits.load(token, col);
    each([&](int i) {
      run.at[i] = col + i < logits.cols ? expf(run.at[i] - maximum) : 0.0F;
      sum += run.at[i];
    });
    probabilities.store(token, col, run);
  });
  sum = warp_sum(sum);
  for_lane_runs(logits.cols, [&](int col) {
    Run run = probabilities.load(token, col);
    each([&](int i) { run.at[i] /= sum; });
    probabilities.store(token, col, run);
  });
}

// Greater for the expert that is chosen sooner, and different for any two. The bits are made to sort as the
// floats do, and NaN counts as −∞.
WEFT_DEVICE uint64_t preference(float score, int expert) {
  const uint32_t bits = __float_as_uint(fmaxf(score, -kInfinity));
  return uint64_t{bits >> 31 ? ~bits : bits | 0x80000000U} << 32 | ~static_cast<uint32_t>(expert);
}

// A bit for each group that the token may choose from. A lane rates a group.
WEFT_DEVICE uint32_t open_groups(const Scorer& scorer, const View<float>& probabilities, int64_t token,
                                 int size) {
  if (scorer.top_groups >= scorer.groups) return kAllLanes;
  __syncwarp();  // Lanes now read each other's probabilities.
  float best = -kInfinity, second = -kInfinity;
#pragma unroll 1
  for (int col = lane_index() * size; lane_index() < scorer.groups && col < (lane_index() + 1) * size;
       ++col) {
    const float score = probabilities(token, col) + (scorer.choice_bias ? scorer.choice_bias(0, col) : 0);
    second = fmaxf(second, fminf(best, score));
    best = fmaxf(best, score);
  }
  const uint64_t own = preference(best + second, lane_index());
  int ahead = 0;
#pragma unroll 1
  for (int group = 0; group < scorer.groups; ++group)
    ahead += __shfl_sync(kAllLanes, own, group) > own ? 1 : 0;
  return __ballot_sync(kAllLanes, ahead < scorer.top_groups);
}

WEFT_DEVICE void choose(const Scorer& scorer, const View<float>& probabilities, const View<int32_t>& experts,
                        int64_t token) {
  const int group_size = static_cast<int>(probabilities.cols) / scorer.groups;
  const uint32_t open = open_groups(scorer, probabilities, token, group_size);
  uint64_t last = ~uint64_t{0};
#pragma unroll 1
  for (int j = 0; j < experts.cols; ++j) {
    uint64_t best = 0;
    for_lane_runs(probabilities.cols, [&](int col) {
      const Run run = probabilities.load(token, col);
      const Run bias = scorer.choice_bias ? scorer.choice_bias.load(0, col) : Run{};
      each([&](int i) {
        const bool is_open = open == kAllLanes || (open >> (col + i) / group_size % kWarpSize & 1) != 0;
        const uint64_t candidate = preference(is_open ? run.at[i] + bias.at[i] : -kInfinity, col + i);
        if (col + i < probabilities.cols && candidate < last) best = max(best, candidate);
      });
    });
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      best = max(best, __shfl_xor_sync(kAllLanes, best, distance));
    }
    if (lane_index() == j % kWarpSize) experts(token, j) = static_cast<int32_t>(~best);
    last = best;
  }
}

__global__ void route_kernel(View<float> logits, View<float> probabilities, View<int32_t> experts,
                             View<float> weights, bool normalizes, bool is_given, Scorer scorer) {
  for_each_warp_row(logits.rows, [&](int64_t token) {
    scorer.sigmoid ? sigmoids(logits, probabilities, token) : softmax(logits, probabilities, token);
    if (!is_given) choose(scorer, probabilities, experts, token);
    __syncwarp();  // Lanes now read each other's probabilities.
    const auto chosen = [&](int j) { return probabilities(token, experts(token, j)); };
    const float total = normalizes ? kLeastWeightSum + sum_choices(experts.cols, chosen) : 1.0F;
#pragma unroll 1
    for (int j = lane_index(); j < experts.cols; j += kWarpSize)
      weights(token, j) = chosen(j) / total * scorer.weight_scale(experts(token, j));
  });
}

// A block takes one run of experts in one sequence.
__global__ void route_sums_kernel(View<float> probabilities, View<int32_t> experts, View<int32_t> bounds,
                                  View<float> sums) {
  const int64_t width = probabilities.cols, runs = ceil_div(width, kRun);
  for (int64_t share = blockIdx.x; share < sums.rows * runs; share += gridDim.x) {
    const int64_t sequence = share / runs, col = share % runs * kRun;
    Run counts{};
    Run totals{};
    for (int64_t token = int64_t{bounds(sequence, 0)} + threadIdx.x; token < bounds(sequence + 1, 0);
         token += kBlockThreads) {
      const Run run = probabilities.load(token, col);
      each([&](int i) { totals.at[i] += run.at[i]; });
#pragma unroll 1
      for (int j = 0; j < experts.cols; ++j) {
        const int64_t place = experts(token, j) - col;
        each([&](int i) { counts.at[i] += place == i ? 1.0F : 0.0F; });
      }
    }
    each([&](int i) {
      counts.at[i] = block_sum(counts.at[i]);
      totals.at[i] = block_sum(totals.at[i]);
    });
    if (threadIdx.x != 0) continue;
    sums.store(sequence, col, counts, width - col);
    sums.store(sequence, width + col, totals);
  }
}

// One block, in which a warp takes a sequence.
__global__ void balance_loss_kernel(View<float> sums, double k, double layers, double gradient_scale,
                                    View<double> loss, View<double> load, View<float> slopes) {
  const int64_t experts = sums.cols / 2;
  double own_loss = 0;
  for (int64_t sequence = warp_index(); sequence < sums.rows; sequence += kBlockWarps) {
    double assignments = 0;
    for (int64_t expert = lane_index(); expert < experts; expert += kWarpSize)
      assignments += sums(sequence, expert);
    const double tokens = fmax(1.0, warp_sum(assignments) / k);
    for (int64_t expert = lane_index(); expert < experts; expert += kWarpSize) {
      const double count = sums(sequence, expert), slope = experts * count / (tokens * tokens * layers);
      if (slopes) slopes(sequence, expert) = static_cast<float>(slope * gradient_scale);
      own_loss += slope * sums(sequence, experts + expert);
    }
  }
  for (int64_t expert = threadIdx.x; load && expert < experts; expert += kBlockThreads) {
    double count = 0;
#pragma unroll 8
    for (int64_t sequence = 0; sequence < sums.rows; ++sequence) count += sums(sequence, expert);
    load(0, expert) += count;
  }
  own_loss = block_sum(own_loss);
  if (loss && threadIdx.x == 0) loss(0, 0) += own_loss;
}

// The last sequence that starts at or before the token, which passes over empty ones.
WEFT_DEVICE int64_t sequence_of(const View<int32_t>& bounds, int64_t token) {
  int64_t low = 0, high = bounds.rows - 1;
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    (bounds(middle, 0) <= token ? low : high) = middle;
  }
  return low;
}

template <class T>
__global__ void route_backward_kernel(View<float> probabilities, View<int32_t> experts, View<float> dweights,
                                      bool normalizes, View<int32_t> bounds, View<float> slopes,
                                      View<T> dlogits, Scorer scorer, View<float> scale_terms) {
  for_each_warp_row(dlogits.rows, [&](int64_t token) {
    const auto chosen = [&](int j) { return probabilities(token, experts(token, j)); };
    const auto dweight = [&](int j) { return dweights(token, j) * scorer.weight_scale(experts(token, j)); };
    float total = 1, centre = 0;
    if (normalizes) {
      total = kLeastWeightSum + sum_choices(experts.cols, chosen);
      centre = sum_choices(experts.cols, [&](int j) { return chosen(j) * dweight(j); }) / total;
    }
    const int64_t sequence = slopes ? sequence_of(bounds, token) : 0;
    const auto dprobabilities = [&](int col) {
      Run run = slopes ? slopes.load(sequence, col) : Run{};
#pragma unroll 1
      for (int j = 0; j < experts.cols; ++j) {
        const int place = experts(token, j) - col;
        const float gradient = (dweight(j) - centre) / total;
        each([&](int i) { run.at[i] += place == i ? gradient : 0.0F; });
      }
      return run;
    };

    float mean = 0;
    for_lane_runs(dlogits.cols, [&](int col) {
      const Run run = probabilities.load(token, col), gradient = dprobabilities(col);
      each([&](int i) { mean += run.at[i] * gradient.at[i]; });
    });
    mean = warp_sum(mean);
    for_lane_runs(dlogits.cols, [&](int col) {
      Run run = probabilities.load(token, col);
      const Run gradient = dprobabilities(col);
      each(
          [&](int i) { run.at[i] *= gradient.at[i] - (scorer.sigmoid ? run.at[i] * gradient.at[i] : mean); });
      dlogits.store(token, col, run);
      if (scale_terms) scale_terms.store(token, col, {});
    });
    if (!scale_terms) return;
    __syncwarp();  // Other lanes have written the zeros.
#pragma unroll 1
    for (int j = lane_index(); j < experts.cols; j += kWarpSize)
      scale_terms(token, experts(token, j)) = dweights(token, j) * scorer.scale * chosen(j) / total;
  });
}

}  // namespace

void route(const Queue& queue, const Route& call) {
  launch(queue, route_kernel, ceil_div(call.logits.rows, kBlockWarps), call.logits, call.probabilities,
         call.experts, call.weights, call.normalizes, call.is_given, call.scoring);
}

void route_sums(const Queue& queue, const RouteSums& call) {
  launch(queue, route_sums_kernel, call.sums.rows * ceil_div(call.probabilities.cols, kRun),
         call.probabilities, call.experts, call.bounds, call.sums);
}

void balance_loss(const Queue& queue, const BalanceLoss& call) {
  launch(queue, balance_loss_kernel, 1, call.sums, call.k, call.layers, call.gradient_scale, call.loss,
         call.load, call.slopes);
}

void route_backward(const Queue& queue, const RouteBackward& call) {
  with_type(call.dlogits.dtype, [&]<class T>(T) {
    launch(queue, route_backward_kernel<T>, ceil_div(call.dlogits.rows, kBlockWarps), call.probabilities,
           call.experts, call.dweights, call.normalizes, call.bounds, call.slopes, call.dlogits, call.scoring,
           call.scale_terms);
  });
}

}  // namespace weft::cuda
