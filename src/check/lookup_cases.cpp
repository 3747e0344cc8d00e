// Cases for embedding tables, whole and sharded.
#include <numeric>

#include "check/case_list.hpp"

namespace weft::check {
namespace {

constexpr int64_t kVocabulary = 23;

// Every third token is the same one, so that one row of the table has a long sum.
Operand token_ids(Trial& trial, int64_t tokens) {
  const Fill noise = trial.noise(kVocabulary / 2.0, kVocabulary / 2.0);
  return trial.dense(DType::i32, tokens, 1,
                     [&](int64_t token, int64_t) { return token % 3 == 0 ? 9 : noise(token, 0); });
}

void check_lookup(Trial& trial, Shape shape, Range shard) {
  const Operand table = trial.input(shard.size(), shape.cols);
  const Operand ids = token_ids(trial, shape.rows);
  const Fill looked_up = [&](int64_t token, int64_t col) {
    return shard.contains(ids.index(token)) ? table.at(ids.index(token) - shard.begin, col) : 0;
  };
  const Operand y = trial.output(shape.rows, shape.cols);
  trial.run(&Device::lookup, {.table = table, .ids = ids, .first_id = shard.begin, .y = y});
  trial.expect_exactly("y", y, looked_up);

  const Operand sum = trial.input(shape.rows, shape.cols);
  trial.run(&Device::lookup,
            {.table = table, .ids = ids, .first_id = shard.begin, .y = sum, .accumulate = true});
  trial.expect("accumulated y", sum,
               [&](int64_t token, int64_t col) { return sum(token, col) + looked_up(token, col); });
}

void check_lookup_backward(Trial& trial, Shape shape, Range shard) {
  const Operand dy = trial.input(shape.rows, shape.cols);
  const Operand ids = token_ids(trial, shape.rows);
  std::vector<int32_t> sorted(shape.rows);
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {}, [&](int32_t token) { return std::pair(ids.index(token), token); });
  const Operand order = trial.dense(DType::i32, shape.rows, 1, [&](int64_t i, int64_t) { return sorted[i]; });
  const Operand dtable = trial.matrix(DType::fp32, shard.size(), shape.cols, trial.noise());
  trial.run(&Device::lookup_backward,
            {.dy = dy, .ids = ids, .order = order, .first_id = shard.begin, .dtable = dtable});
  trial.expect("dtable", dtable, [&](int64_t row, int64_t col) {
    Sum sum;
    sum.add(dtable(row, col));
    for (int64_t token = 0; token < dy.rows; ++token) {
      if (ids.index(token) == shard.begin + row) sum.add(dy(token, col));
    }
    return sum.total();
  });
}

void add_shards(CaseList& list, const char* kernel, void (*body)(Trial&, Shape, Range)) {
  for (const Range shard : {Range{0, kVocabulary}, {7, 15}, {9, 9}}) {
    for (const Shape shape : kShapes) {
      list.add(kernel, fmt::format("{}, ids {} up to {}", shape.name(), shard.begin, shard.end),
               kMainVariants, body, shape, shard);
    }
  }
}

}  // namespace

void add_lookup_cases(CaseList& list) {
  add_shards(list, "lookup", check_lookup);
  add_shards(list, "lookup_backward", check_lookup_backward);
  // A GPU takes four passes, and carries the commonest token's sum through all of them.
  list.add("lookup_backward", "many tokens", kMainVariants, check_lookup_backward, Shape{13'000, 8},
           Range{0, kVocabulary});
}

}  // namespace weft::check
