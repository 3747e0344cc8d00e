// Cases for cross entropy, over whole rows and over shards of the vocabulary.
#include "check/case_list.hpp"

namespace weft::check {
namespace {

constexpr float kGradientScale = 0.37F;

struct Logits {
  const char* name = "";
  int64_t tokens = 0;
  int64_t ids = 0;
  double spread = 4;
  double centre = 0;
  // A NaN in the first row, away from its target, must reach the loss so that the step is skipped.
  bool poisoned = false;
  bool has_extras = false;  // A z-loss, and a scale for each row.
};

constexpr std::array<Logits, 11> kLogits{{
    {"no tokens", 0, 9},
    {"one id", 5, 1},
    {"short rows", 261, 11},
    {"whole vectors", 9, 384},
    {"long rows", 6, 5003},
    {"huge logits", 9, 131, 500},
    {"logits far below zero", 9, 131, 4, -300},
    {.name = "z-loss and row scales", .tokens = 9, .ids = 131, .has_extras = true},
    {.name = "z-loss and row scales, whole vectors",
     .tokens = 9,
     .ids = 384,
     .centre = -9,
     .has_extras = true},
    {.name = "a NaN", .tokens = 5, .ids = 131, .poisoned = true},
    {.name = "a NaN in a short row", .tokens = 1, .ids = 3, .poisoned = true},
}};

struct RowStats {
  double peak = -kInfinity;
  Estimate sum;
  double target_logit = 0;
};

// The whole vocabulary's logits and targets, from which shards are cut.
struct LossInputs {
  LossInputs(Trial& trial, const Logits& kind) : has_extras(kind.has_extras) {
    const Fill noise = trial.noise(kind.spread, kind.centre);
    logits = trial.matrix(trial.type(), kind.tokens, kind.ids, [&](int64_t token, int64_t id) {
      return kind.poisoned && token == 0 && id == kind.ids - 1 ? kNaN : noise(token, id);
    });
    targets = trial.dense(DType::i32, kind.tokens, 1, [&](int64_t token, int64_t) -> int64_t {
      if (token % 4 == 3) return token % 8 == 3 ? -1 : -100;
      return token == 1 ? kind.ids - 1 : token * 1237 % kind.ids;
    });
  }

  Operand shard(Trial& trial, Range ids) const {
    return trial.matrix(trial.type(), logits.rows, ids.size(),
                        [&](int64_t token, int64_t col) { return logits.at(token, ids.begin + col); });
  }

  RowStats stats(int64_t token, Range ids) const {
    RowStats row;
    for (int64_t id = ids.begin; id < ids.end; ++id) row.peak = std::fmax(row.peak, logits.at(token, id));
    row.sum = sum_over(ids, [&](int64_t id) { return exp(logits(token, id) - row.peak); });
    if (ids.contains(targets.index(token))) row.target_logit = logits.at(token, targets.index(token));
    return row;
  }

  bool has_extras;
  Operand logits, targets;
};

// Uneven, with an empty one first, where it meets a running maximum of −∞, and another last.
std::array<Range, 4> shards_of(int64_t ids) { return {{{0, 0}, {0, ids / 3}, {ids / 3, ids}, {ids, ids}}}; }

// Returns fp32 [shards·tokens, 3].
Operand run_softmax_stats(Trial& trial, const LossInputs& in) {
  const int64_t tokens = in.logits.rows;
  const auto shards = shards_of(in.logits.cols);
  Operand stats = trial.dense(DType::fp32, std::ssize(shards) * tokens, 3);
  for (int64_t i = 0; i < std::ssize(shards); ++i) {
    const SoftmaxStats call{.logits = in.shard(trial, shards.at(i)),
                            .targets = in.targets,
                            .first_id = shards.at(i).begin,
                            .stats = stats.slice_rows({i * tokens, (i + 1) * tokens})};
    trial.run(&Device::softmax_stats, call);
    trial.read(call.stats);
  }
  return stats;
}

void check_softmax_stats(Trial& trial, const Logits& kind) {
  const LossInputs in(trial, kind);
  trial.expect("stats", run_softmax_stats(trial, in), [&](int64_t row, int64_t col) {
    const RowStats stats = in.stats(row % kind.tokens, shards_of(kind.ids).at(row / kind.tokens));
    return std::array<Estimate, 3>{stats.peak, stats.sum, stats.target_logit}.at(col);
  });
}

void check_shard(Trial& trial, const LossInputs& in, Range ids, const Tensor& stats, Optional gradient) {
  const Operand logits = in.shard(trial, ids);
  const Operand loss = trial.matrix(DType::fp64, 1, 1, trial.noise());
  const Operand z_loss = in.has_extras ? trial.matrix(DType::fp64, 1, 1, trial.noise()) : Operand{};
  const Operand row_scales =
      in.has_extras ? trial.dense(DType::fp32, 1, logits.rows, trial.noise(3)) : Operand{};
  const float z_coefficient = in.has_extras ? 0.25F : 0;
  Tensor dlogits;
  if (gradient != Optional::none)
    dlogits = gradient == Optional::in_place ? logits : trial.output(logits.rows, logits.cols);
  trial.run(&Device::cross_entropy, {.logits = logits,
                                     .targets = in.targets,
                                     .first_id = ids.begin,
                                     .stats = stats,
                                     .loss = loss,
                                     .dlogits = dlogits,
                                     .scale = kGradientScale,
                                     .row_scales = row_scales,
                                     .z_loss = z_loss,
                                     .z_coefficient = z_coefficient});

  std::vector<Estimate> lse;
  Sum total, z_total;
  total.add(loss(0, 0));
  z_total.add(z_loss.or_zero(0, 0));
  for (int64_t token = 0; token < logits.rows; ++token) {
    const RowStats row = in.stats(token, {0, in.logits.cols});
    lse.push_back(row.peak + log(row.sum));
    if (in.targets.index(token) < 0) continue;
    total.add(lse.back() - row.target_logit);
    z_total.add(lse.back() * lse.back());
  }
  trial.expect("loss", loss, [&](int64_t, int64_t) { return total.total(); });
  if (z_loss) trial.expect("z_loss", z_loss, [&](int64_t, int64_t) { return z_total.total(); });
  if (!dlogits) return;
  trial.expect("dlogits", dlogits, [&](int64_t token, int64_t col) -> Estimate {
    const int64_t target = in.targets.index(token);
    if (target < 0) return 0;
    const Estimate softmax = exp(logits(token, col) - lse[token]);
    const double one_hot = ids.begin + col == target ? 1 : 0;
    if (!in.has_extras) return (softmax - one_hot) * kGradientScale;
    return (softmax * (1 + 2 * z_coefficient * lse[token]) - one_hot) * kGradientScale * row_scales(0, token);
  });
}

void check_cross_entropy(Trial& trial, const Logits& kind, bool sharded, Optional gradient) {
  const LossInputs in(trial, kind);
  if (!sharded) return check_shard(trial, in, {0, kind.ids}, {}, gradient);
  const Operand stats = run_softmax_stats(trial, in);
  for (const Range ids : shards_of(kind.ids)) check_shard(trial, in, ids, stats, gradient);
}

}  // namespace

void add_loss_cases(CaseList& list) {
  for (const Logits& kind : kLogits) {
    // The maximum of a row with a NaN is not specified.
    if (kind.poisoned) continue;
    list.add("softmax_stats", kind.name, kMainVariants, check_softmax_stats, kind);
  }
  for (const Logits& kind : kLogits) {
    for (const bool sharded : {false, true}) {
      const auto add = [&](const char* ending, Variants variants, Optional gradient) {
        list.add("cross_entropy", fmt::format("{}{}{}", kind.name, sharded ? ", sharded" : "", ending),
                 variants, check_cross_entropy, kind, sharded, gradient);
      };
      add(", loss alone", kMainVariants, Optional::none);
      if (kind.poisoned) continue;
      add("", kMainVariants, Optional::separate);
      add(", in place", kMainVariants, Optional::in_place);
    }
  }
  // A GPU holds the first of these in registers, the next partly in shared memory, and reads the last twice.
  for (const Logits& kind :
       {Logits{"40,001 ids", 5, 40'001}, {"100,003 ids", 6, 100'003}, {"200,003 ids", 5, 200'003}}) {
    list.add("cross_entropy", kind.name, kAlignedVariants, check_cross_entropy, kind, false,
             Optional::in_place);
  }
}

}  // namespace weft::check
