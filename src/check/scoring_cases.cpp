// Cases for routers that depart from a plain softmax: sigmoids, a bias, groups and scales.
#include <numeric>

#include "check/case_list.hpp"

namespace weft::check {
namespace {

struct ScoredRouting {
  int64_t tokens = 0, experts = 0, k = 0;
  bool sigmoid = true;
  int groups = 1, top_groups = 1;
  bool normalizes = true;
};

constexpr std::array<ScoredRouting, 7> kScoredRoutings{{{0, 8, 2, true, 2, 1},
                                                        {9, 6, 2},
                                                        {21, 12, 3, true, 4, 2},
                                                        {9, 12, 6, true, 6, 3, false},
                                                        {5, 256, 8, true, 8, 4},
                                                        {3, 320, 8, true, 32, 5},
                                                        {11, 37, 4, false}}};
constexpr float kWeightScale = 2.5F;

// The `count` of `among` with the largest values, the largest first.
std::vector<int64_t> largest(std::vector<int64_t> among, int64_t count, const auto& value_of) {
  std::ranges::sort(among, {}, [&](int64_t one) { return std::pair{-value_of(one), one}; });
  among.resize(count);
  return among;
}

std::vector<int64_t> numbers_in(Range range) {
  std::vector<int64_t> numbers(range.size());
  std::iota(numbers.begin(), numbers.end(), range.begin);
  return numbers;
}

std::vector<int64_t> chosen_by(const ScoredRouting& routing, const auto& score) {
  const auto members = [&](int64_t group) {
    return numbers_in(part_of(routing.experts, routing.groups, group));
  };
  const auto rating = [&](int64_t group) {
    const std::vector<int64_t> best = largest(members(group), 2, score);
    return score(best[0]) + score(best[1]);
  };
  std::vector<int64_t> open;
  for (const int64_t group : largest(numbers_in({0, routing.groups}), routing.top_groups, rating))
    std::ranges::copy(members(group), std::back_inserter(open));
  return largest(open, routing.k, score);
}

// Scores can be negative. The noise is the same in every run, and leaves no two near enough to swap.
void check_scored_route(Trial& trial, const ScoredRouting& routing) {
  const Operand logits = trial.dense(DType::fp32, routing.tokens, routing.experts, trial.noise(3));
  const Operand bias =
      routing.sigmoid ? trial.dense(DType::fp32, 1, routing.experts, trial.noise(0.5, -0.8)) : Operand{};
  const Operand scales = trial.dense(DType::fp32, 1, routing.experts, trial.noise());
  const Route call{
      .logits = logits,
      .probabilities = trial.dense(DType::fp32, logits.rows, logits.cols),
      .experts = trial.dense(DType::i32, routing.tokens, routing.k),
      .weights = trial.dense(DType::fp32, routing.tokens, routing.k),
      .normalizes = routing.normalizes,
      .scoring = {routing.sigmoid, bias, routing.groups, routing.top_groups, kWeightScale, scales}};
  trial.run(&Device::route, call);
  const auto probability = [&](int64_t token, int64_t expert) {
    if (routing.sigmoid) return 1 / (1 + exp(-logits(token, expert)));
    return 1 / sum_over({0, routing.experts},
                        [&](int64_t i) { return exp(logits(token, i) - logits(token, expert)); });
  };
  std::vector<std::vector<int64_t>> chosen(routing.tokens);
  for (int64_t token = 0; token < routing.tokens; ++token)
    chosen[token] = chosen_by(routing, [&](int64_t expert) {
      return (probability(token, expert) + bias.or_zero(0, expert)).value;
    });
  trial.expect("probabilities", call.probabilities, probability);
  trial.expect_exactly("experts", call.experts, [&](int64_t token, int64_t j) { return chosen[token][j]; });
  trial.expect("weights", call.weights, [&](int64_t token, int64_t j) {
    const auto term = [&](int64_t i) { return probability(token, chosen[token][i]); };
    return term(j) / (routing.normalizes ? sum_over({0, routing.k}, term) : 1) * kWeightScale *
           scales(0, chosen[token][j]);
  });
}

void check_scored_route_backward(Trial& trial, const ScoredRouting& routing) {
  const Operand p = trial.dense(DType::fp32, routing.tokens, routing.experts, trial.noise(0.4, 0.5));
  const Operand experts = trial.dense(DType::i32, routing.tokens, routing.k, [&](int64_t token, int64_t j) {
    return (5 * token + j) % routing.experts;
  });
  const Operand dweights = trial.dense(DType::fp32, routing.tokens, routing.k, trial.noise());
  const Operand scales = trial.dense(DType::fp32, 1, routing.experts, trial.noise());
  const Scoring scoring{.sigmoid = routing.sigmoid, .scale = kWeightScale, .expert_scales = scales};
  const RouteBackward call{.probabilities = p,
                           .experts = experts,
                           .dweights = dweights,
                           .normalizes = routing.normalizes,
                           .dlogits = trial.dense(trial.type(), p.rows, p.cols),
                           .scoring = scoring,
                           .scale_terms = trial.dense(DType::fp32, p.rows, p.cols)};
  trial.run(&Device::route_backward, call);
  const auto over_choices = [&](int64_t token, const auto& term) {
    return sum_over({0, routing.k}, [&](int64_t j) {
      return term(experts.index(token, j), dweights(token, j) * kWeightScale);
    });
  };
  const auto divisor = [&](int64_t token) {
    return routing.normalizes
               ? over_choices(token, [&](int64_t expert, Estimate) { return p(token, expert); })
               : 1;
  };
  const auto dprobability = [&](int64_t token, int64_t own) {
    const Estimate mean = over_choices(token,
                                       [&](int64_t expert, Estimate dweight) {
                                         return dweight * scales(0, expert) * p(token, expert);
                                       }) /
                          divisor(token);
    return over_choices(token, [&](int64_t expert, Estimate dweight) {
      return expert == own ? (dweight * scales(0, expert) - (routing.normalizes ? mean : 0)) / divisor(token)
                           : 0;
    });
  };
  trial.expect("dlogits", call.dlogits, [&](int64_t token, int64_t own) {
    const Range coupled = routing.sigmoid ? Range{own, own + 1} : Range{0, routing.experts};
    return p(token, own) * (dprobability(token, own) - sum_over(coupled, [&](int64_t i) {
                              return p(token, i) * dprobability(token, i);
                            }));
  });
  trial.expect("scale_terms", call.scale_terms, [&](int64_t token, int64_t own) {
    return over_choices(token, [&](int64_t expert, Estimate dweight) {
      return expert == own ? dweight * p(token, own) / divisor(token) : 0;
    });
  });
}

}  // namespace

void add_scoring_cases(CaseList& list) {
  constexpr std::array<Variant, 2> variants{{{DType::fp32, Layout::dense}, {DType::bf16, Layout::dense}}};
  for (const ScoredRouting& routing : kScoredRoutings) {
    const std::string name = fmt::format("{}, {} tokens, {} of {} experts in {} of {} groups",
                                         routing.sigmoid ? "sigmoid" : "scaled softmax", routing.tokens,
                                         routing.k, routing.experts, routing.top_groups, routing.groups);
    list.add("route", name, Variants(variants).first(1), check_scored_route, routing);
    list.add("route_backward", name, variants, check_scored_route_backward, routing);
  }
}

}  // namespace weft::check
