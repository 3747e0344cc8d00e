// Cases for attention. A GPU rounds the probabilities and dS to the compute type before it multiplies them by
// the next matrix, so the references allow for that rounding.
#include "check/case_list.hpp"

namespace weft::check {
namespace {

// The keys that a query sees, before they are cut to those that exist.
using Mask = Range (*)(int64_t query);

Range causal(int64_t query) { return {0, query + 1}; }
Range everything(int64_t /*query*/) { return {0, std::numeric_limits<int32_t>::max()}; }
Range nothing(int64_t /*query*/) { return {3, 3}; }
Range sliding_window(int64_t query) { return {query - 36, query + 1}; }
Range after_a_prefix(int64_t query) { return {0, query + 101}; }
// As in a block of a ring: the first queries come before every key, and the last have left them all behind.
Range passing_window(int64_t query) { return {query - 90, query - 69}; }
// The first keys, the last, and those between the two groups have no reader.
Range two_islands(int64_t query) { return query < 20 ? Range{70, 75} : Range{200, 210}; }
// Tiles of 16, 32, 48 or 64 keys are wholly visible but for one key at each end, and so need their masks.
Range almost_whole_tiles(int64_t query) { return query == 0 ? Range{0, 191} : Range{1, 192}; }
Range documents(int64_t query) {
  int64_t begin = 0;
  for (const int64_t start : {1, 2, 50, 64, 129, 140}) begin = start <= query ? start : begin;
  return {begin, query + 1};
}

struct Heads {
  int q = 1;
  int kv = 1;
  int group = 1;
  int offset = 0;
};

struct Scores {
  float dropout = 0;
  double query_spread = 3;  // They then have a deviation of about 1.
  double shift = 0;
  float cap = 0;
};

struct Scene {
  const char* name = "";
  int64_t queries = 0;
  int64_t keys = 0;
  int head_dim = 0;
  Mask mask = causal;
  Heads heads;
  Scores scores;
  int value_dim = head_dim;
};

constexpr std::array<Scene, 44> kScenes{{
    {"no queries", 0, 5, 64},
    {"no keys", 5, 0, 64},
    {"no query heads", 5, 5, 8, causal, {.q = 0}},
    {"no visible keys", 5, 7, 64, nothing},
    {"one token", 1, 1, 64},
    {"causal", 261, 261, 8},
    {"causal", 67, 67, 20, causal, {.q = 3, .kv = 3}},
    {"causal", 128, 128, 64},
    {"causal", 70, 70, 80},
    {"causal", 131, 131, 128},
    {"causal", 67, 67, 256},
    {"many keys", 5, 600, 64, everything},
    {"many queries", 270, 9, 64, everything},
    {"after a prefix", 35, 135, 64, after_a_prefix},
    {"almost whole tiles", 3, 192, 64, almost_whole_tiles},
    {"documents", 200, 200, 64, documents},
    {"window", 270, 270, 32, sliding_window},
    {"window", 400, 400, 64, sliding_window},
    {"window", 270, 270, 128, sliding_window, {.q = 2, .group = 2}},
    {"three tiles of keys for each query", 70, 300, 128, everything},
    {"queries without keys", 200, 40, 128, passing_window},
    {"keys without queries", 40, 280, 64, two_islands},
    {"grouped", 67, 67, 64, causal, {.q = 4, .kv = 2, .group = 2}},
    {"groups cut at both ends", 35, 35, 20, causal, {.q = 5, .kv = 3, .group = 3, .offset = 2}},
    {"unread key heads", 35, 35, 128, causal, {.q = 2, .kv = 4, .group = 2, .offset = 3}},
    {"dropout", 135, 135, 64, documents, {.q = 2, .group = 2}, {.dropout = 0.3F}},
    {"dropout", 35, 135, 20, after_a_prefix, {.q = 2, .kv = 2, .group = 2, .offset = 1}, {.dropout = 0.1F}},
    {"dropout", 40, 40, 128, causal, {}, {.dropout = 0.5F}},
    {"dropout", 20, 70, 200, everything, {}, {.dropout = 0.2F}},
    {"odd heads", 19, 19, 13, causal, {.q = 2, .kv = 2}},
    {"huge scores", 70, 170, 64, after_a_prefix, {}, {.query_spread = 300}},
    {"all scores far below zero", 70, 70, 64, causal, {}, {.shift = -200}},
    {"capped", 70, 170, 20, after_a_prefix, {.q = 2, .group = 2}, {.cap = 1.5F}},
    {"capped, with dropout", 135, 135, 64, documents, {.q = 2, .group = 2}, {.dropout = 0.3F, .cap = 2}},
    {"capped", 67, 67, 256, causal, {}, {.query_spread = 30, .cap = 50}},
    {"capped, keys without queries",
     40,
     280,
     8,
     two_islands,
     {.q = 2, .kv = 4, .group = 2, .offset = 3},
     {.cap = 3}},
    {"capped, no keys", 5, 0, 8, causal, {}, {.cap = 3}},
    {"values of 128", 131, 131, 192, causal, {}, {}, 128},
    {"values of 10", 35, 35, 14, causal, {.q = 3, .kv = 3}, {}, 10},
    {"values of 70, queries without keys", 200, 40, 6, passing_window, {.q = 2, .kv = 2}, {}, 70},
    {"values of 300", 19, 40, 24, everything, {}, {}, 300},
    {"values of 40", 19, 40, 270, everything, {.q = 2, .kv = 2}, {}, 40},
    {"causal", 67, 67, 512, causal, {.q = 2, .group = 2}},
    {"dropout", 20, 70, 320, everything, {}, {.dropout = 0.2F}},
}};

// A scene's inputs on the device, and the formulas that both passes share.
struct Inputs {
  Inputs(Trial& trial, const Scene& scene) {
    const int64_t d = scene.head_dim;
    const double scale = 1 / std::sqrt(static_cast<double>(d));
    // A shift comes from a first feature that all queries and all keys have in common.
    const auto with_first_feature = [&](const Fill& rest, double first) {
      return [&, rest, first](int64_t row, int64_t col) {
        return scene.scores.shift != 0 && col % d == 0 ? first : rest(row, col);
      };
    };
    q = trial.matrix(trial.type(), scene.queries, scene.heads.q * d,
                     with_first_feature(trial.noise(scene.scores.query_spread), scene.scores.shift / scale));
    k = trial.matrix(trial.type(), scene.keys, scene.heads.kv * d, with_first_feature(trial.noise(), 1));
    v = trial.input(k.rows, int64_t{scene.heads.kv} * scene.value_dim);
    visible = trial.dense(DType::i32, q.rows, 2, [&](int64_t query, int64_t col) {
      return std::clamp<int64_t>(col == 0 ? scene.mask(query).begin : scene.mask(query).end, 0, k.rows);
    });
    if (scene.scores.dropout > 0) {
      query_places = trial.places(q.rows, 111);
      key_places = trial.places(k.rows, 13);
    }
    call = {.q = q,
            .k = k,
            .v = v,
            .visible = visible,
            .head_dim = scene.head_dim,
            .group = scene.heads.group,
            .head_offset = scene.heads.offset,
            .scale = static_cast<float>(scale),
            .dropout = {.rate = scene.scores.dropout, .key = 0x0123456789abcdef},
            .first_global_head = 5,
            .query_places = query_places,
            .key_places = key_places,
            .soft_cap = scene.scores.cap};
  }

  Range keys_of(int64_t query) const { return {visible.index(query, 0), visible.index(query, 1)}; }
  int64_t kv_head(int64_t head) const { return (head + call.head_offset) / call.group; }

  // One head of a row of a query with its head of a row of a key.
  Estimate dot(const Operand& left, int64_t query, const Operand& right, int64_t key, int64_t head) const {
    const int64_t d = left.cols / call.heads();
    const double* a = &left.values[query * left.cols + head * d];
    const double* b = &right.values[key * right.cols + kv_head(head) * d];
    return sum_over({0, d}, [&](int64_t i) { return a[i] * b[i]; });
  }

  Estimate capped(Estimate score) const {
    return call.soft_cap > 0 ? call.soft_cap * tanh(score / call.soft_cap) : score;
  }
  // Takes a gradient from a capped score to the plain one.
  Estimate through_cap(Estimate gradient, Estimate score) const {
    return call.soft_cap > 0 ? gradient * (1 - score / call.soft_cap * (score / call.soft_cap)) : gradient;
  }

  // For keys_of(query), in order.
  std::vector<Estimate> scores(int64_t query, int64_t head) const {
    std::vector<Estimate> row;
    const Range keys = keys_of(query);
    for (int64_t key = keys.begin; key < keys.end; ++key)
      row.push_back(capped(dot(q, query, k, key, head) * call.scale));
    return row;
  }

  double dropout_factor(int64_t query, int64_t key, int64_t head) const {
    if (!query_places) return 1;
    const uint64_t row = call.dropout.row_key(query_places.index(query, 0), query_places.index(query, 1),
                                              call.first_global_head + static_cast<int32_t>(head));
    return call.dropout.keeps(row, key_places.index(key, 1)) ? call.dropout.gain() : 0;
  }

  Operand q, k, v, visible, query_places, key_places;
  AttentionInputs call;
};

// Over a row of scores and the log-sum-exp of earlier key blocks.
Estimate log_sum_exp(const std::vector<Estimate>& scores, double earlier) {
  double peak = earlier;
  for (const Estimate score : scores) peak = std::max(peak, score.value);
  if (peak == -kInfinity) return peak;
  const auto term = [&](int64_t i) { return exp(scores[i] - peak); };
  return peak + log(sum_over({0, std::ssize(scores)}, term, exp(Estimate(earlier) - peak)));
}

// Every fourth query saw no key in the earlier blocks.
Fill earlier_lse(Trial& trial, const Scene& scene) {
  return [noise = trial.noise(4, 2 + scene.scores.shift)](int64_t query, int64_t head) {
    return query % 4 == 1 ? -kInfinity : noise(query, head);
  };
}

// The sums behind the elements of an output.
class SumMatrix {
 public:
  // With `is_added_to`, the sums start from what the output held.
  explicit SumMatrix(const Operand& output, bool is_added_to = false)
      : cols_(output.cols), sums_(output.size()) {
    for (int64_t row = 0; is_added_to && row < output.rows; ++row) add(row, 0, 1, output, row, 0, cols_);
  }

  // Adds factor · from[from_row, from_col + i] to element [row, col + i], for i below `count`.
  void add(int64_t row, int64_t col, Estimate factor, const Operand& from, int64_t from_row, int64_t from_col,
           int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const double value = from.at(from_row, from_col + i);
      sums_[row * cols_ + col + i].add({factor.value * value, factor.error * std::abs(value)});
    }
  }
  Estimate operator()(int64_t row, int64_t col) const { return sums_[row * cols_ + col].total(); }

 private:
  int64_t cols_;
  std::vector<Sum> sums_;
};

// `extend` means merge in the forward pass, and accumulate in the backward pass.
enum class Result : uint8_t { compute_type, fp32, extend };

void check_forward(Trial& trial, const Scene& scene, Result result) {
  const Inputs in(trial, scene);
  const bool merge = result == Result::extend;
  const int64_t d = scene.value_dim;
  const Operand lse =
      trial.dense(DType::fp32, in.q.rows, scene.heads.q, merge ? earlier_lse(trial, scene) : Fill{});
  const Fill earlier_out = [&, noise = trial.noise()](int64_t query, int64_t col) {
    return lse.at(query, col / d) == -kInfinity ? 0 : noise(query, col);
  };
  const Operand out = trial.matrix(result == Result::compute_type ? trial.type() : DType::fp32, in.q.rows,
                                   scene.heads.q * d, merge ? earlier_out : Fill{});
  trial.run(&Device::attention, {.in = in.call, .out = out, .lse = lse, .merge = merge});

  SumMatrix outputs(out);
  std::vector<Estimate> totals;
  for (int64_t query = 0; query < in.q.rows; ++query) {
    const Range keys = in.keys_of(query);
    for (int64_t head = 0; head < scene.heads.q; ++head) {
      const std::vector<Estimate> scores = in.scores(query, head);
      const double earlier = merge ? lse.at(query, head) : -kInfinity;
      const Estimate total = totals.emplace_back(log_sum_exp(scores, earlier));
      const int64_t col = head * d;
      if (earlier != -kInfinity) outputs.add(query, col, exp(earlier - total), out, query, col, d);
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        const Estimate probability = stored_as(trial.type(), exp(scores[key - keys.begin] - total));
        outputs.add(query, col, probability * in.dropout_factor(query, key, head), in.v, key,
                    in.kv_head(head) * d, d);
      }
    }
  }
  trial.expect("lse", lse, [&](int64_t query, int64_t head) { return totals[query * scene.heads.q + head]; });
  trial.expect("out", out, std::cref(outputs));
}

void check_backward(Trial& trial, const Scene& scene, Result result) {
  const Inputs in(trial, scene);
  const bool accumulate = result == Result::extend;
  const int64_t d = scene.head_dim, value_dim = scene.value_dim;
  const Operand dout = trial.input(in.q.rows, scene.heads.q * value_dim);
  const Fill earlier = earlier_lse(trial, scene);
  const Operand lse = trial.dense(DType::fp32, in.q.rows, scene.heads.q, [&](int64_t query, int64_t head) {
    return log_sum_exp(in.scores(query, head), accumulate ? earlier(query, head) : -kInfinity).value;
  });
  // Other key blocks can make it anything.
  const Operand delta = trial.dense(DType::fp32, in.q.rows, scene.heads.q, trial.noise());
  const auto gradient_of = [&](const Tensor& input) {
    return trial.matrix(result == Result::compute_type ? trial.type() : DType::fp32, input.rows, input.cols,
                        accumulate ? trial.noise() : Fill{});
  };
  const Operand dq = gradient_of(in.q), dk = gradient_of(in.k), dv = gradient_of(in.v);
  trial.run(&Device::attention_backward, {.in = in.call,
                                          .dout = dout,
                                          .lse = lse,
                                          .delta = delta,
                                          .dq = dq,
                                          .dk = dk,
                                          .dv = dv,
                                          .accumulate = accumulate});

  SumMatrix dq_sums(dq, accumulate), dk_sums(dk, accumulate), dv_sums(dv, accumulate);
  for (int64_t query = 0; query < in.q.rows; ++query) {
    const Range keys = in.keys_of(query);
    for (int64_t head = 0; head < scene.heads.q; ++head) {
      const std::vector<Estimate> scores = in.scores(query, head);
      const int64_t query_col = head * d, key_col = in.kv_head(head) * d;
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        const Estimate probability = exp(scores[key - keys.begin] - lse(query, head));
        const double factor = in.dropout_factor(query, key, head);
        const Estimate dprobability = in.dot(dout, query, in.v, key, head) * factor;
        const Estimate dscore = stored_as(
            trial.type(), in.through_cap(probability * (dprobability - delta(query, head)) * in.call.scale,
                                         scores[key - keys.begin]));
        dq_sums.add(query, query_col, dscore, in.k, key, key_col, d);
        dk_sums.add(key, key_col, dscore, in.q, query, query_col, d);
        dv_sums.add(key, in.kv_head(head) * value_dim, stored_as(trial.type(), probability) * factor, dout,
                    query, head * value_dim, value_dim);
      }
    }
  }
  trial.expect("dq", dq, std::cref(dq_sums));
  trial.expect("dk", dk, std::cref(dk_sums));
  trial.expect("dv", dv, std::cref(dv_sums));
}

void check_delta(Trial& trial, int64_t queries, int64_t heads, int64_t head_dim) {
  const Operand out = trial.input(queries, heads * head_dim);
  const Operand dout = trial.input(queries, heads * head_dim);
  const Operand delta = trial.dense(DType::fp32, queries, heads);
  trial.run(&Device::attention_delta, {.out = out, .dout = dout, .delta = delta});
  trial.expect("delta", delta, [&](int64_t query, int64_t head) {
    return sum_over({head * head_dim, (head + 1) * head_dim},
                    [&](int64_t col) { return out(query, col) * dout(query, col); });
  });
}

void check_sinks(Trial& trial, int64_t queries, int64_t heads, int64_t value_dim, bool is_backward) {
  const Operand sinks = trial.matrix(trial.type(), 1, heads, trial.noise(4)),
                out = trial.input(queries, heads * value_dim);
  const Operand lse = trial.dense(DType::fp32, queries, heads, trial.noise(is_backward ? 4 : 30, 8));
  if (is_backward) {
    const Operand delta = trial.dense(DType::fp32, queries, heads, trial.noise()),
                  terms = trial.dense(DType::fp32, queries, heads);
    trial.run(&Device::sinks_backward, {sinks, lse, delta, terms});
    return trial.expect("terms", terms, [&](int64_t query, int64_t head) {
      return -exp(sinks(0, head) - lse(query, head)) * delta(query, head);
    });
  }
  trial.run(&Device::join_sinks, {sinks, out, lse});
  const auto joined = [&](int64_t query, int64_t head) {
    return log_sum_exp({sinks(0, head)}, lse.at(query, head));
  };
  trial.expect("lse", lse, joined);
  trial.expect("out", out, [&](int64_t query, int64_t col) {
    return out(query, col) * exp(lse(query, col / value_dim) - joined(query, col / value_dim));
  });
}

void add_scenes(CaseList& list, const char* kernel, const char* extending,
                void (*body)(Trial&, const Scene&, Result)) {
  constexpr std::array<Variant, 1> into_fp32{{{DType::bf16, Layout::padded}}};
  constexpr std::array<Variant, 3> extended{
      {{DType::fp32, Layout::dense}, {DType::bf16, Layout::padded}, {DType::fp16, Layout::misaligned}}};
  // The largest scenes run once in each type, which keeps the list quick on a simulated device.
  constexpr int64_t most_multiplies = 1'100'000;
  constexpr std::array<Variant, 2> large{{{DType::fp32, Layout::misaligned}, {DType::bf16, Layout::dense}}};
  constexpr std::array<Variant, 1> large_extended{{{DType::fp16, Layout::padded}}};
  for (const Scene& scene : kScenes) {
    const auto add = [&](const char* ending, Variants variants, Result result) {
      list.add(kernel,
               fmt::format("{}, {} by {}, heads of {}{}", scene.name, scene.queries, scene.keys,
                           scene.head_dim, ending),
               variants, body, scene, result);
    };
    if (scene.queries * scene.keys * scene.heads.q * scene.head_dim > most_multiplies) {
      add("", large, Result::compute_type);
      add(extending, large_extended, Result::extend);
      continue;
    }
    add("", kMainVariants, Result::compute_type);
    add(", into fp32", into_fp32, Result::fp32);
    add(extending, extended, Result::extend);
  }
}

}  // namespace

void add_attention_cases(CaseList& list) {
  add_scenes(list, "attention", ", merged", check_forward);
  for (const int64_t head_dim : {8, 20, 64, 80, 128, 256}) {
    list.add("attention_delta", fmt::format("heads of {}", head_dim), kEveryVariant, check_delta, 19, 3,
             head_dim);
  }
  list.add("attention_delta", "no queries", kMainVariants, check_delta, 0, 2, 8);
  list.add("attention_delta", "no heads", kMainVariants, check_delta, 3, 0, 8);
  for (const bool is_backward : {false, true}) {
    for (const auto [queries, heads, dim] : {std::array{0, 2, 8}, {19, 3, 20}, {7, 19, 64}})
      list.add(is_backward ? "sinks_backward" : "join_sinks",
               fmt::format("{} queries, {} heads of {}", queries, heads, dim), kMainVariants, check_sinks,
               queries, heads, dim, is_backward);
  }
  add_scenes(list, "attention_backward", ", accumulated", check_backward);
}

}  // namespace weft::check
