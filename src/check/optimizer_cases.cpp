// Cases for gradient clipping and AdamW.
#include "check/case_list.hpp"

namespace weft::check {
namespace {

Operand scalar(Trial& trial, DType dtype, double value) {
  return trial.matrix(dtype, 1, 1, [=](int64_t, int64_t) { return value; });
}

struct Clipping {
  const char* name;
  double squares, loss, loss_scale, max_norm;
  double factor;
};

constexpr std::array<Clipping, 11> kClippings{{
    {"a small norm is kept", 0.25, 2, 1, 1, 1},
    {"a large norm is clipped", 25, 2, 1, 2, 2 / 5.000001},
    {"a tiny limit", 1e-12, 2, 1, 1e-6, 0.5},
    {"a zero norm", 0, 2, 1, 1, 1},
    {"no limit", 25, 2, 8, 0, 0.125},
    {"the norm is unscaled first", 1600, 2, 8, 2, 2 / 5.000001 / 8},
    {"squares beyond fp32", 1e50, 2, 1, 1, 1e-25},
    {"infinite squares", kInfinity, 2, 1, 1, kNaN},
    {"NaN squares and no limit", kNaN, 2, 1, 0, kNaN},
    {"an infinite loss", 1, kInfinity, 1, 0, kNaN},
    {"a NaN loss", 1, kNaN, 1, 1, kNaN},
}};

void check_gradient_factor(Trial& trial, const Clipping& clipping) {
  const GradientFactor call{.squares = scalar(trial, DType::fp64, clipping.squares),
                            .loss = scalar(trial, DType::fp64, clipping.loss),
                            .factor = scalar(trial, DType::fp32, -1),  // NaN is a possible answer.
                            .loss_scale = clipping.loss_scale,
                            .max_norm = clipping.max_norm};
  trial.run(&Device::gradient_factor, call);
  // A root, a sum and three quotients.
  trial.expect("factor", call.factor,
               [&](int64_t, int64_t) { return Estimate(clipping.factor, 8 * kEpsilon * clipping.factor); });
}

// The operands of one update. Gradients span eight decades, down to where epsilon matters, and include zeros.
struct Update {
  Update(Trial& trial, int64_t count, double factor_value, int updates) {
    const auto spanning = [&](const Fill& noise, int power) {
      return trial.matrix(DType::fp32, 1, count, [&](int64_t, int64_t i) {
        return i % 11 == 10 ? 0 : noise(0, i) * std::pow(0.1, power * (i % 9));
      });
    };
    const double history = updates > 1 ? 1 : 0;
    master = trial.matrix(DType::fp32, 1, count, trial.noise());
    exp_avg = spanning(trial.noise(history), 1);
    exp_avg_sq = spanning(trial.noise(0.4 * history, 0.5 * history), 2);
    gradient = spanning(trial.noise(), 1);
    factor = scalar(trial, DType::fp32, factor_value);
    call = {.slices = {{.master = master,
                        .exp_avg = exp_avg,
                        .exp_avg_sq = exp_avg_sq,
                        .gradient = gradient,
                        .rounded = trial.type() == DType::fp32 ? Operand{} : trial.input(1, count),
                        .weight_decay = updates > 1 ? 0.1 : 0}},
            .factor = factor,
            .lr = 0.05,
            .beta1 = 0.9,
            .beta2 = 0.999,
            .epsilon = 1e-6};
    call.correction1 = 1 - std::pow(call.beta1, updates);
    call.correction2 = 1 - std::pow(call.beta2, updates);
  }

  Operand master, exp_avg, exp_avg_sq, gradient, factor;
  AdamW call;
};

void check_adamw(Trial& trial, int64_t count, int updates) {
  const Update update(trial, count, 0.7, updates);
  const AdamW& call = update.call;
  const AdamW::Slice& slice = call.slices.front();
  trial.run(&Device::adamw, call);

  // As in PyTorch, settings are combined in float64 and then rounded: 1 − beta2 in fp32 has too few digits.
  const auto setting = [](double value) { return stored_as(DType::fp32, value); };
  const auto gradient = [&](int64_t i) { return update.gradient(0, i) * update.factor(0, 0); };
  const Reference average = [&](int64_t, int64_t i) {
    return setting(call.beta1) * update.exp_avg(0, i) + setting(1 - call.beta1) * gradient(i);
  };
  const Reference average_square = [&](int64_t, int64_t i) {
    return setting(call.beta2) * update.exp_avg_sq(0, i) +
           setting(1 - call.beta2) * gradient(i) * gradient(i);
  };
  trial.expect("exp_avg", slice.exp_avg, average);
  trial.expect("exp_avg_sq", slice.exp_avg_sq, average_square);
  trial.expect("master", slice.master, [&](int64_t, int64_t i) {
    const Estimate denominator =
        sqrt(average_square(0, i) / setting(call.correction2)) + setting(call.epsilon);
    return update.master(0, i) * setting(1 - call.lr * slice.weight_decay) -
           setting(call.lr / call.correction1) * average(0, i) / denominator;
  });
  if (slice.rounded) trial.expect_same("rounded", slice.rounded, slice.master);
}

// Nothing is declared an output, so nothing may change.
void check_skip(Trial& trial) { trial.run(&Device::adamw, Update(trial, 1031, kNaN, 3).call); }

void check_cuts(Trial& trial) {
  constexpr int64_t count = 1031;
  const Update whole(trial, count, 0.7, 3);
  const auto duplicate = [&](const Operand& x) {
    return trial.matrix(x.dtype, 1, count, [&](int64_t, int64_t i) { return x.at(0, i); });
  };
  const Operand master = duplicate(whole.master), exp_avg = duplicate(whole.exp_avg),
                exp_avg_sq = duplicate(whole.exp_avg_sq);
  AdamW pieces = whole.call;
  pieces.slices.clear();
  // Pieces of 0, 1, 2 and so on put many elements into the ragged end of a vector loop.
  for (int64_t begin = 0, size = 0; begin < count; begin += size++) {
    const Range cut{begin, std::min(begin + size, count)};
    pieces.slices.push_back({.master = master.slice_cols(cut),
                             .exp_avg = exp_avg.slice_cols(cut),
                             .exp_avg_sq = exp_avg_sq.slice_cols(cut),
                             .gradient = whole.gradient.slice_cols(cut),
                             .weight_decay = whole.call.slices.front().weight_decay});
  }
  trial.run([&] {
    trial.device().adamw(whole.call);
    trial.device().adamw(pieces);
  });
  trial.expect_same("master", master, whole.master);
  trial.expect_same("exp_avg", exp_avg, whole.exp_avg);
  trial.expect_same("exp_avg_sq", exp_avg_sq, whole.exp_avg_sq);
}

}  // namespace

void add_optimizer_cases(CaseList& list) {
  for (const Clipping& clipping : kClippings) {
    list.add("gradient_factor", clipping.name, kFp32Variants.first(1), check_gradient_factor, clipping);
  }
  for (const int64_t count : {0, 1, 7, 1024, 20011}) {
    for (const int updates : {1, 7}) {
      list.add("adamw", fmt::format("update {} of {} values", updates, count), kMainVariants, check_adamw,
               count, updates);
    }
  }
  list.add("adamw", "a NaN factor writes nothing", kMainVariants, check_skip);
  list.add("adamw", "cuts change no bit", kFp32Variants, check_cuts);
}

}  // namespace weft::check
