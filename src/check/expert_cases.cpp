// Cases for routing tokens to experts, and for mixing the rows that come back.
#include <numeric>

#include "base/error.hpp"
#include "check/case_list.hpp"

namespace weft::check {
namespace {

// Every operand of the routing kernels but dlogits is dense, so only its address can be odd.
constexpr std::array<Variant, 2> kDenseVariants{
    {{DType::fp32, Layout::dense}, {DType::fp32, Layout::misaligned}}};

struct Routing {
  int64_t tokens = 0, experts = 0, k = 0;

  std::string name() const { return fmt::format("{} tokens, {} of {} experts", tokens, k, experts); }
};

constexpr std::array<Routing, 13> kRoutings{{{0, 8, 2},
                                             {5, 1, 1},
                                             {37, 6, 1},
                                             {9, 6, 3},
                                             {7, 6, 6},
                                             {531, 8, 2},
                                             {6, 8, 8},
                                             {11, 32, 4},
                                             {9, 33, 5},
                                             {10, 64, 6},
                                             {35, 130, 7},
                                             {3, 130, 130},
                                             {3, 1024, 8}}};

enum class RouterLogits : uint8_t { plain, tied, huge, not_finite };

// Plain ones are multiples of 1/256, so two are either equal or far enough apart to order in fp32.
Fill logits_of(Trial& trial, RouterLogits kind) {
  return [kind, noise = trial.noise()](int64_t token, int64_t expert) -> double {
    const double value = noise(token, expert);
    if (kind == RouterLogits::tied) return token % 3 == 0 ? -300 : std::round(value) + 2;
    if (kind == RouterLogits::huge) return std::round(500 * value);
    // Of each nine rows, three have one such logit, three have nothing else, and three are sound.
    const bool spoiled = token % 9 < 3 ? expert == token / 9 : token % 9 < 6;
    if (kind == RouterLogits::not_finite && spoiled)
      return std::array{kNaN, kInfinity, -kInfinity}.at(token % 3);
    return std::round(1024 * value) / 256;
  };
}

// The numbers below `count`, in the order that `before` gives, and otherwise rising.
std::vector<int32_t> ranked(int64_t count, const std::function<bool(int32_t, int32_t)>& before) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::sort(numbers, [&](int32_t a, int32_t b) { return before(a, b) || (!before(b, a) && a < b); });
  return numbers;
}

std::vector<int32_t> shuffled(Trial& trial, int64_t count) {
  return ranked(count, [noise = trial.noise()](int32_t a, int32_t b) { return noise(0, a) < noise(0, b); });
}

// Different experts for each token, whatever their probabilities.
Operand any_experts(Trial& trial, const Routing& routing) {
  std::vector<std::vector<int32_t>> orders(routing.tokens);
  for (auto& order : orders) order = shuffled(trial, routing.experts);
  return trial.dense(DType::i32, routing.tokens, routing.k,
                     [&](int64_t token, int64_t j) { return orders[token][j]; });
}

// [tokens][E]
std::vector<std::vector<Estimate>> softmax_of(const Operand& logits) {
  std::vector<std::vector<Estimate>> rows(logits.rows);
  for (int64_t token = 0; token < logits.rows; ++token) {
    double peak = -kInfinity;
    for (int64_t expert = 0; expert < logits.cols; ++expert) peak = std::fmax(peak, logits.at(token, expert));
    Sum sum;
    for (int64_t expert = 0; expert < logits.cols; ++expert) {
      sum.add(rows[token].emplace_back(exp(logits(token, expert) - peak)));
    }
    for (Estimate& term : rows[token]) term = term / sum.total();
  }
  return rows;
}

// The order is open among probabilities that are NaN, or too small for fp32.
void expect_likeliest(const Operand& chosen, int64_t token, const std::vector<Estimate>& probabilities) {
  const auto experts = std::ssize(probabilities);
  const auto likelihood = [&](int32_t expert) {
    return probabilities[expert].value > kUnderflow ? probabilities[expert].value : 0;
  };
  const std::vector<int32_t> order =
      ranked(experts, [&](int32_t a, int32_t b) { return likelihood(a) > likelihood(b); });
  std::vector<bool> taken(experts);
  for (int64_t j = 0; j < chosen.cols; ++j) {
    const int32_t expert = chosen.index(token, j);
    if (expert < 0 || expert >= experts || taken[expert]) {
      fail("experts[{}, {}] is {}, which is repeated or not below {}", token, j, expert, experts);
    }
    taken[expert] = true;
    if (expert != order[j] && likelihood(order[j]) > 0)
      fail("experts[{}, {}] is {}, not {}", token, j, expert, order[j]);
  }
}

struct RouteOptions {
  const char* name = "";
  RouterLogits logits = RouterLogits::plain;
  bool in_place = false;
  bool is_given = false;
};

constexpr std::array<RouteOptions, 7> kRouteOptions{{
    {},
    {.name = ", in place", .in_place = true},
    {.name = ", given", .is_given = true},
    {.name = ", given, in place", .in_place = true, .is_given = true},
    {", ties", RouterLogits::tied},
    {", huge logits", RouterLogits::huge},
    {", logits not finite", RouterLogits::not_finite},
}};

void check_route(Trial& trial, const Routing& routing, const RouteOptions& options, bool normalizes) {
  const Operand logits =
      trial.dense(DType::fp32, routing.tokens, routing.experts, logits_of(trial, options.logits));
  Operand chosen =
      options.is_given ? any_experts(trial, routing) : trial.dense(DType::i32, routing.tokens, routing.k);
  const Route call{
      .logits = logits,
      .probabilities = options.in_place ? logits : trial.dense(DType::fp32, logits.rows, logits.cols),
      .experts = chosen,
      .weights = trial.dense(DType::fp32, routing.tokens, routing.k),
      .normalizes = normalizes,
      .is_given = options.is_given};
  trial.run(&Device::route, call);
  const auto softmax = softmax_of(logits);
  trial.expect("probabilities", call.probabilities,
               [&](int64_t token, int64_t expert) { return softmax[token][expert]; });
  if (!options.is_given) {
    chosen.values = trial.read(chosen);
    for (int64_t token = 0; token < routing.tokens; ++token) expect_likeliest(chosen, token, softmax[token]);
  }
  trial.expect("weights", call.weights, [&](int64_t token, int64_t j) {
    const auto term = [&](int64_t i) { return softmax[token][chosen.index(token, i)]; };
    return normalizes ? term(j) / sum_over({0, routing.k}, term) : term(j);
  });
}

// What `route` might have left, and sequences over it.
struct Routed {
  Routed(Trial& trial, const Routing& routing, bool one_sequence) : experts(any_experts(trial, routing)) {
    const auto softmax =
        softmax_of(trial.dense(DType::fp32, routing.tokens, routing.experts, trial.noise(3)));
    probabilities = trial.dense(DType::fp32, routing.tokens, routing.experts,
                                [&](int64_t token, int64_t expert) { return softmax[token][expert].value; });
    // Uneven, with empty ones first, last and twice in a row.
    const int64_t all = routing.tokens, some = all / 3, more = std::min(all, some + 1);
    const auto starts = one_sequence ? std::vector<int64_t>{0, all}
                                     : std::vector<int64_t>{0, 0, some, some, some, more, all, all};
    bounds = trial.dense(DType::i32, std::ssize(starts), 1,
                         [&](int64_t sequence, int64_t) { return starts[sequence]; });
  }

  int64_t sequences() const { return bounds.rows - 1; }
  Range sequence(int64_t index) const { return {bounds.index(index), bounds.index(index + 1)}; }

  Operand experts, probabilities, bounds;
};

void check_route_sums(Trial& trial, const Routing& routing, bool one_sequence) {
  const Routed in(trial, routing, one_sequence);
  const Operand sums = trial.dense(DType::fp32, in.sequences(), 2 * routing.experts);
  trial.run(&Device::route_sums,
            {.probabilities = in.probabilities, .experts = in.experts, .bounds = in.bounds, .sums = sums});
  const Tensor counts = sums.slice_cols({0, routing.experts});
  trial.expect_exactly("counts", counts, [&](int64_t sequence, int64_t expert) {
    const Range tokens = in.sequence(sequence);
    const auto chosen = in.experts.values.begin();
    return std::count(chosen + tokens.begin * routing.k, chosen + tokens.end * routing.k,
                      static_cast<double>(expert));
  });
  const Tensor probabilities = sums.slice_cols({routing.experts, sums.cols});
  trial.expect("probabilities", probabilities, [&](int64_t sequence, int64_t expert) {
    return sum_over(in.sequence(sequence), [&](int64_t token) { return in.probabilities(token, expert); });
  });
}

void check_sort(Trial& trial, const Routing& routing, bool skewed) {
  const Operand experts = skewed ? trial.dense(DType::i32, routing.tokens, routing.k,
                                               [&](int64_t, int64_t j) { return routing.experts - 1 - j; })
                                 : any_experts(trial, routing);
  const SortByExpert call{.experts = experts,
                          .slots = trial.dense(DType::i32, routing.tokens, routing.k),
                          .tokens = trial.dense(DType::i32, experts.size(), 1),
                          .offsets = trial.dense(DType::i32, 1, routing.experts + 1)};
  trial.run(&Device::sort_by_expert, call);
  const std::vector<double>& chosen = experts.values;
  const std::vector<int32_t> order =
      ranked(experts.size(), [&](int32_t a, int32_t b) { return chosen[a] < chosen[b]; });
  const std::vector<int32_t> slots =
      ranked(experts.size(), [&](int32_t a, int32_t b) { return order[a] < order[b]; });
  trial.expect_exactly("slots", call.slots,
                       [&](int64_t token, int64_t j) { return slots[token * routing.k + j]; });
  trial.expect_exactly("tokens", call.tokens, [&](int64_t row, int64_t) { return order[row] / routing.k; });
  trial.expect_exactly("offsets", call.offsets, [&](int64_t, int64_t expert) {
    return std::ranges::count_if(chosen, [&](double other) { return other < static_cast<double>(expert); });
  });
}

// Sequence s has 3·s tokens, so the first is empty.
void check_balance_loss(Trial& trial, const Routing& routing, bool reports, bool has_slopes) {
  constexpr int64_t kSequences = 4;
  const int64_t experts = routing.experts;
  const Fill noise = trial.noise(0.5, 0.5);
  const Operand sums = trial.dense(DType::fp32, kSequences, 2 * experts, [&](int64_t sequence, int64_t col) {
    return col < experts ? static_cast<double>(part_of(3 * sequence * routing.k, experts, col).size())
                         : noise(sequence, col);
  });
  const Operand loss = trial.dense(DType::fp64, 1, 1, noise),
                load = trial.dense(DType::fp64, 1, experts, noise);
  const BalanceLoss call{.sums = sums,
                         .k = routing.k,
                         .layers = 3,
                         .gradient_scale = 0.02,
                         .loss = reports ? loss : Operand{},
                         .load = reports ? load : Operand{},
                         .slopes = has_slopes ? trial.dense(DType::fp32, kSequences, experts) : Operand{}};
  trial.run(&Device::balance_loss, call);
  const auto slope = [&](int64_t sequence, int64_t expert) {
    const double tokens = std::max(1.0, 3.0 * static_cast<double>(sequence));
    return sums(sequence, expert) * static_cast<double>(experts) / (tokens * tokens * call.layers);
  };
  if (has_slopes)
    trial.expect("slopes", call.slopes, [&](int64_t sequence, int64_t expert) {
      return slope(sequence, expert) * call.gradient_scale;
    });
  if (!reports) return;
  trial.expect("load", load, [&](int64_t, int64_t expert) {
    return sum_over(
        {0, kSequences}, [&](int64_t sequence) { return sums(sequence, expert); }, load(0, expert));
  });
  const auto term = [&](int64_t i) {
    return slope(i / experts, i % experts) * sums(i / experts, experts + i % experts);
  };
  trial.expect("loss", loss,
               [&](int64_t, int64_t) { return sum_over({0, kSequences * experts}, term, loss(0, 0)); });
}

// The gradient of one token's probabilities that comes through its weights.
std::vector<Estimate> through_weights(const Routed& in, const Operand& dweights, int64_t token,
                                      bool normalizes) {
  const auto chosen = [&](int64_t j) { return in.probabilities(token, in.experts.index(token, j)); };
  const Estimate total = sum_over({0, dweights.cols}, chosen);
  const Estimate mean =
      sum_over({0, dweights.cols}, [&](int64_t j) { return chosen(j) * dweights(token, j); }) / total;
  std::vector<Estimate> gradient(in.probabilities.cols);
  for (int64_t j = 0; j < dweights.cols; ++j) {
    gradient[in.experts.index(token, j)] =
        normalizes ? (dweights(token, j) - mean) / total : dweights(token, j);
  }
  return gradient;
}

void check_route_backward(Trial& trial, const Routing& routing, bool normalizes, bool has_slopes) {
  const Routed in(trial, routing, !has_slopes);
  const Operand dweights = trial.dense(DType::fp32, routing.tokens, routing.k, trial.noise());
  const Operand slopes =
      has_slopes ? trial.dense(DType::fp32, in.sequences(), routing.experts, trial.noise()) : Operand{};
  // The contract wants it dense in fp32.
  const Operand dlogits = trial.type() == DType::fp32
                              ? trial.dense(DType::fp32, routing.tokens, routing.experts)
                              : trial.output(routing.tokens, routing.experts);
  trial.run(&Device::route_backward, {.probabilities = in.probabilities,
                                      .experts = in.experts,
                                      .dweights = dweights,
                                      .normalizes = normalizes,
                                      .bounds = has_slopes ? in.bounds : Operand{},
                                      .slopes = slopes,
                                      .dlogits = dlogits});
  std::vector<Estimate> expected;
  int64_t sequence = 0;
  for (int64_t token = 0; token < routing.tokens; ++token) {
    while (!in.sequence(sequence).contains(token)) ++sequence;
    std::vector<Estimate> gradient = through_weights(in, dweights, token, normalizes);
    Sum mean;
    for (int64_t expert = 0; expert < routing.experts; ++expert) {
      gradient[expert] = gradient[expert] + slopes.or_zero(sequence, expert);
      mean.add(in.probabilities(token, expert) * gradient[expert]);
    }
    for (int64_t expert = 0; expert < routing.experts; ++expert) {
      expected.push_back(in.probabilities(token, expert) * (gradient[expert] - mean.total()));
    }
  }
  trial.expect("dlogits", dlogits,
               [&](int64_t token, int64_t expert) { return expected[token * routing.experts + expert]; });
}

struct Mixing {
  int64_t tokens = 0, k = 0, width = 0;

  std::string name() const { return fmt::format("{} tokens of {} rows, width {}", tokens, k, width); }
};

constexpr std::array<Mixing, 9> kMixings{{{0, 2, 8},
                                          {3, 2, 0},
                                          {1, 1, 1},
                                          {5, 3, 7},
                                          {16, 8, 128},
                                          {261, 2, 19},
                                          {3, 4, 2051},
                                          {5, 6, 1032},
                                          {2, 130, 24}}};

struct Mixed {
  Mixed(Trial& trial, const Mixing& mixing)
      : rows(trial.input(mixing.tokens * mixing.k, mixing.width)),
        weights(trial.dense(DType::fp32, mixing.tokens, mixing.k, trial.noise())) {
    const std::vector<int32_t> order = shuffled(trial, rows.rows);
    slots = trial.dense(DType::i32, mixing.tokens, mixing.k,
                        [&](int64_t token, int64_t j) { return order[token * mixing.k + j]; });
  }

  Estimate row(int64_t token, int64_t j, int64_t col) const { return rows(slots.index(token, j), col); }

  Operand rows, weights, slots;
};

void check_unpermute(Trial& trial, const Mixing& mixing, bool weighted, Optional kind) {
  const Mixed in(trial, mixing);
  const Operand addend = kind == Optional::none ? Operand{} : trial.input(mixing.tokens, mixing.width);
  const Operand y = kind == Optional::in_place ? addend : trial.output(mixing.tokens, mixing.width);
  const Operand weights = weighted ? in.weights : Operand{};
  trial.run(&Device::unpermute,
            {.rows = in.rows, .slots = in.slots, .weights = weights, .addend = addend, .y = y});
  trial.expect("y", y, [&](int64_t token, int64_t col) {
    const auto term = [&](int64_t j) { return (weighted ? weights(token, j) : 1) * in.row(token, j, col); };
    return sum_over({0, mixing.k}, term, addend.or_zero(token, col));
  });
}

void check_unpermute_backward(Trial& trial, const Mixing& mixing, bool in_place) {
  const Mixed in(trial, mixing);
  const Operand dy = trial.input(mixing.tokens, mixing.width);
  const Operand drows = in_place ? in.rows : trial.output(in.rows.rows, mixing.width);
  const Operand dweights = trial.dense(DType::fp32, mixing.tokens, mixing.k);
  trial.run(&Device::unpermute_backward, {.rows = in.rows,
                                          .slots = in.slots,
                                          .weights = in.weights,
                                          .dy = dy,
                                          .drows = drows,
                                          .dweights = dweights});
  trial.expect("dweights", dweights, [&](int64_t token, int64_t j) {
    return sum_over({0, mixing.width}, [&](int64_t col) { return dy(token, col) * in.row(token, j, col); });
  });
  const std::vector<int32_t> owners =
      ranked(drows.rows, [&](int32_t a, int32_t b) { return in.slots.values[a] < in.slots.values[b]; });
  trial.expect("drows", drows, [&](int64_t row, int64_t col) {
    return in.weights.values[owners[row]] * dy(owners[row] / mixing.k, col);
  });
}

void add_routing_cases(CaseList& list, const Routing& routing) {
  for (const bool normalizes : {false, true}) {
    const std::string name = routing.name() + (normalizes ? ", normalized" : "");
    for (const RouteOptions& options : kRouteOptions) {
      list.add("route", name + options.name, kDenseVariants, check_route, routing, options, normalizes);
    }
    for (const bool slopes : {false, true}) {
      list.add("route_backward", name + (slopes ? ", slopes" : ""), kMainVariants, check_route_backward,
               routing, normalizes, slopes);
    }
  }
  for (const bool one_sequence : {false, true}) {
    list.add("route_sums", routing.name() + (one_sequence ? ", one sequence" : ""), kDenseVariants,
             check_route_sums, routing, one_sequence);
  }
  list.add("sort_by_expert", routing.name(), kDenseVariants, check_sort, routing, false);
  for (const bool reports : {false, true}) {
    list.add("balance_loss", routing.name() + (reports ? ", metrics" : ", slopes"), kDenseVariants,
             check_balance_loss, routing, reports, !reports);
  }
}

void add_mixing_cases(CaseList& list, const Mixing& mixing) {
  const auto add = [&](const char* ending, bool weighted, Optional addend) {
    list.add("mix_rows", mixing.name() + ending, kMainVariants, check_unpermute, mixing, weighted, addend);
  };
  add("", false, Optional::none);
  add(", in place", false, Optional::in_place);
  add(", weighted", true, Optional::none);
  add(", weighted, addend", true, Optional::separate);
  for (const bool in_place : {false, true}) {
    list.add("mix_rows_backward", mixing.name() + (in_place ? ", in place" : ""), kMainVariants,
             check_unpermute_backward, mixing, in_place);
  }
}

}  // namespace

void add_expert_cases(CaseList& list) {
  for (const Routing& routing : kRoutings) add_routing_cases(list, routing);
  // Several blocks of a GPU, and more assignments than its blocks take at their smallest.
  for (const Routing& routing : {Routing{700, 70, 7}, {33'001, 3, 2}}) {
    for (const bool skewed : {false, true}) {
      list.add("sort_by_expert", routing.name() + (skewed ? ", all alike" : ""),
               Variants(kDenseVariants).first(1), check_sort, routing, skewed);
    }
  }
  for (const Mixing& mixing : kMixings) add_mixing_cases(list, mixing);
}

}  // namespace weft::check
