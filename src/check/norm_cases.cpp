// Cases for LayerNorm and RMSNorm, over rows and over heads.
#include "check/case_list.hpp"

namespace weft::check {
namespace {

constexpr float kNormEpsilon = 1e-3F;  // Large enough to show in every type's rstd.

struct NormKind {
  const char* name = "";
  bool centred = false;
  bool bias = false;
  bool addend = false;  // Backward only.
  Output output = Output::separate;
  float offset = 0;
  int parts = 1;  // As in `SplitNorm`.
};

constexpr double kOtherParts = 0.7;  // What they add to the mean square of the own part.

struct NormShape {
  int64_t tokens = 0, groups = 0, width = 0;
};

constexpr std::array<NormKind, 8> kKinds{{
    {.name = "RMSNorm with a gain of 1 + weight", .offset = 1},
    {.name = "RMSNorm of a third of each row", .addend = true, .parts = 3},
    {.name = "LayerNorm", .centred = true, .bias = true},
    {.name = "LayerNorm in place",
     .centred = true,
     .bias = true,
     .addend = true,
     .output = Output::over_input},
    {.name = "LayerNorm without bias", .centred = true, .addend = true},
    {.name = "RMSNorm"},
    {.name = "RMSNorm in place", .output = Output::over_input},
    {.name = "RMSNorm with bias", .bias = true, .addend = true, .output = Output::over_addend},
}};
constexpr std::array<NormShape, 14> kNormShapes{{{0, 1, 8},
                                                 {3, 0, 8},
                                                 {2, 1, 1},
                                                 {3, 2, 8},
                                                 {5, 1, 7},
                                                 {261, 1, 24},
                                                 {9, 1, 768},
                                                 {3, 1, 4099},
                                                 {37, 3, 20},
                                                 {6, 4, 128},
                                                 {7, 5, 64},
                                                 {5, 1, 1024},
                                                 {2, 1, 8192},
                                                 {1, 1, 16384}}};

struct Moments {
  Estimate mean;
  Estimate rstd;
};

// [tokens·groups]
std::vector<Moments> moments_of(const Operand& x, int64_t width, bool centred) {
  std::vector<Moments> moments;
  for (int64_t first = 0; first < x.size(); first += width) {
    const Range run{first, first + width};
    const Estimate mean = sum_over(centred ? run : Range{}, [&](int64_t i) { return x.values[i]; }) / width;
    const auto square = [&](int64_t i) { return (x.values[i] - mean) * (x.values[i] - mean); };
    moments.push_back({mean, 1 / sqrt(sum_over(run, square) / width + kNormEpsilon)});
  }
  return moments;
}

Estimate gain_of(const Operand& weight, int64_t col, const NormKind& kind) {
  return kind.offset == 0 ? weight(0, col % weight.cols) : weight(0, col % weight.cols) + kind.offset;
}

void check_norm(Trial& trial, NormShape shape, const NormKind& kind, double centre) {
  const int64_t tokens = shape.tokens, groups = shape.groups, width = shape.width;
  const Operand x = trial.matrix(trial.type(), tokens, groups * width, trial.noise(2, centre));
  const Operand weight = trial.input(1, width);
  const Operand bias = kind.bias ? trial.input(1, width) : Operand{};
  const auto squares = [&](int64_t row, int64_t group) {
    return sum_over({group * width, (group + 1) * width},
                    [&](int64_t col) { return x(row, col) * x(row, col); })
               .value +
           kOtherParts * static_cast<double>(width);
  };
  const Operand sums = kind.parts > 1 ? trial.dense(DType::fp32, tokens, groups, squares) : Operand{};
  const Norm call{.x = x,
                  .weight = weight,
                  .bias = bias,
                  .y = kind.output == Output::over_input ? x : trial.output(x.rows, x.cols),
                  .mean = kind.centred ? trial.dense(DType::fp32, tokens, groups) : Operand{},
                  .rstd = trial.dense(DType::fp32, tokens, groups),
                  .epsilon = kNormEpsilon,
                  .weight_offset = kind.offset,
                  .split = {sums, kind.parts}};
  trial.run(&Device::norm, call);

  std::vector<Moments> moments = moments_of(x, width, kind.centred);
  for (int64_t i = 0; i < sums.size(); ++i)
    moments[i].rstd = 1 / sqrt(Estimate(sums.values[i]) / (width * kind.parts) + kNormEpsilon);
  const auto of = [&](int64_t token, int64_t group) { return moments[token * groups + group]; };
  if (call.mean) trial.expect("mean", call.mean, [&](int64_t row, int64_t col) { return of(row, col).mean; });
  trial.expect("rstd", call.rstd, [&](int64_t row, int64_t col) { return of(row, col).rstd; });
  trial.expect("y", call.y, [&](int64_t row, int64_t col) {
    const auto [mean, rstd] = of(row, col / width);
    return (x(row, col) - mean) * rstd * gain_of(weight, col, kind) + bias.or_zero(0, col % width);
  });
}

// Recomputation repeats the norm alone, and must arrive at the same bits.
void check_norm_after_sum(Trial& trial, NormShape shape, bool centred, bool bias, float dropout_rate) {
  const int64_t tokens = shape.tokens, width = shape.width;
  const Operand x = trial.input(tokens, width);
  const BiasDropoutAdd sum{.x = x,
                           .y = x,
                           .bias = bias ? trial.input(1, width) : Operand{},
                           .addend = trial.input(tokens, width),
                           .dropout = {.rate = dropout_rate, .key = 0x0123456789abcdef},
                           .places = dropout_rate > 0 ? trial.places(tokens, 11) : Operand{}};
  const Operand weight = trial.input(1, width);
  const auto norm_of = [&](const Tensor& input) {
    return Norm{.x = input,
                .weight = weight,
                .y = trial.output(tokens, width),
                .mean = centred ? trial.dense(DType::fp32, tokens, 1) : Operand{},
                .rstd = trial.dense(DType::fp32, tokens, 1),
                .epsilon = kNormEpsilon};
  };
  Norm fused = norm_of(x);
  fused.sum = sum;
  BiasDropoutAdd sum_alone = sum;
  sum_alone.y = trial.output(tokens, width);
  const Norm norm_alone = norm_of(sum_alone.y);
  trial.run([&] {
    trial.device().bias_dropout_add(sum_alone);
    trial.device().norm(norm_alone);
    trial.device().norm(fused);
  });
  trial.expect_same("the sum", fused.x, norm_alone.x);
  if (centred) trial.expect_same("mean", fused.mean, norm_alone.mean);
  trial.expect_same("rstd", fused.rstd, norm_alone.rstd);
  trial.expect_same("y", fused.y, norm_alone.y);
}

void check_norm_backward(Trial& trial, NormShape shape, const NormKind& kind) {
  const int64_t tokens = shape.tokens, groups = shape.groups, width = shape.width;
  const Operand x = trial.matrix(trial.type(), tokens, groups * width, trial.noise(2, 0.5));
  const std::vector<Moments> moments = moments_of(x, width, kind.centred);
  const auto saved = [&](Estimate Moments::* moment) {
    return trial.dense(DType::fp32, tokens, groups,
                       [&](int64_t row, int64_t col) { return (moments[row * groups + col].*moment).value; });
  };
  const Operand mean = kind.centred ? saved(&Moments::mean) : Operand{};
  const Operand rstd = saved(&Moments::rstd);
  const Operand weight = trial.input(1, width);
  const Operand dy = trial.input(x.rows, x.cols);
  const Operand addend = kind.addend ? trial.input(x.rows, x.cols) : Operand{};
  const Operand dweight = trial.matrix(DType::fp32, 1, width, trial.noise());
  const Operand dbias = kind.bias ? trial.matrix(DType::fp32, 1, width, trial.noise()) : Operand{};
  const Operand sums_across =
      kind.parts > 1 ? trial.dense(DType::fp32, tokens, groups, trial.noise(3)) : Operand{};
  Tensor dx = kind.output == Output::over_input ? dy : addend;
  if (kind.output == Output::separate) dx = trial.output(x.rows, x.cols);
  trial.run(&Device::norm_backward, {.x = x,
                                     .weight = weight,
                                     .mean = mean,
                                     .rstd = rstd,
                                     .dy = dy,
                                     .addend = addend,
                                     .dx = dx,
                                     .dweight = dweight,
                                     .dbias = dbias,
                                     .weight_offset = kind.offset,
                                     .split = {sums_across, kind.parts}});

  const auto normalised = [&](int64_t row, int64_t col) {
    return (x(row, col) - mean.or_zero(row, col / width)) * rstd(row, col / width);
  };
  const auto weighted = [&](int64_t row, int64_t col) { return dy(row, col) * gain_of(weight, col, kind); };
  std::vector<Sum> shifts(tokens * groups), stretches(tokens * groups), dweights(width), dbiases(width);
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t col = 0; col < x.cols; ++col) {
      const int64_t run = row * groups + col / width;
      if (kind.centred) shifts[run].add(weighted(row, col));
      stretches[run].add(weighted(row, col) * normalised(row, col));
      dweights[col % width].add(dy(row, col) * normalised(row, col));
      dbiases[col % width].add(dy(row, col));
    }
  }
  trial.expect("dx", dx, [&](int64_t row, int64_t col) {
    const int64_t run = row * groups + col / width;
    const Estimate through_moments =
        (shifts[run].total() +
         normalised(row, col) * (sums_across ? sums_across(row, col / width) : stretches[run].total())) /
        (width * kind.parts);
    return (weighted(row, col) - through_moments) * rstd(row, col / width) + addend.or_zero(row, col);
  });
  const auto expect_added = [&](const char* what, const Operand& gradient, std::vector<Sum>& sums) {
    for (int64_t col = 0; col < width; ++col) sums[col].add(gradient(0, col));
    trial.expect(what, gradient, [&](int64_t, int64_t col) { return sums[col].total(); });
  };
  expect_added("dweight", dweight, dweights);
  if (dbias) expect_added("dbias", dbias, dbiases);
}

// Fused or not, RoPE and a head's norm must give the same bits.
void check_norm_with_rope(Trial& trial, NormShape shape, bool backward) {
  const int64_t tokens = shape.tokens, cols = shape.groups * shape.width;
  const Operand x = trial.input(tokens, cols), weight = trial.input(1, shape.width);
  const Rope angles{
      .table = trial.matrix(DType::fp32, 9, shape.width, trial.noise()),
      .positions = trial.dense(DType::i32, tokens, 1, [](int64_t token, int64_t) { return token * 5 % 9; }),
      .inverse = backward};
  const Fill gradient = trial.noise(), rstd = trial.noise(0.5, 1);
  std::array<Norm, 2> forward;
  std::array<NormBackward, 2> back;
  std::array<Rope, 2> ropes{angles, angles};
  for (size_t i = 0; i < 2; ++i) {
    const Tensor y = ropes.at(i).x = trial.matrix(trial.type(), tokens, cols, gradient);
    const Tensor scales = trial.dense(DType::fp32, tokens, shape.groups, rstd);
    forward.at(i) = {.x = x, .weight = weight, .y = y, .rstd = scales, .epsilon = kNormEpsilon};
    back.at(i) = {.x = x,
                  .weight = weight,
                  .rstd = scales,
                  .dy = y,
                  .dx = y,
                  .dweight = trial.dense(DType::fp32, 1, shape.width, gradient)};
  }
  forward[0].rope = back[0].rope = ropes[0];
  Device& device = trial.device();
  trial.run([&] {
    if (backward) device.rope(ropes[1]);
    for (size_t i = 0; i < 2; ++i) backward ? device.norm_backward(back.at(i)) : device.norm(forward.at(i));
    if (!backward) device.rope(ropes[1]);
  });
  trial.expect_same(backward ? "dx" : "y", ropes[0].x, ropes[1].x);
  trial.expect_same("rstd", forward[0].rstd, forward[1].rstd);
  trial.expect_same("dweight", back[0].dweight, back[1].dweight);
}

void add_kinds(CaseList& list, const char* kernel, auto check, auto... arguments) {
  for (const NormKind& kind : kKinds) {
    for (const NormShape shape : kNormShapes) {
      list.add(
          kernel,
          fmt::format("{}, {} tokens, {} runs of {}", kind.name, shape.tokens, shape.groups, shape.width),
          kMainVariants, check, shape, kind, arguments...);
    }
  }
}

}  // namespace

void add_norm_cases(CaseList& list) {
  add_kinds(list, "norm", check_norm, 0.5);
  // The mean square less the squared mean would lose the variance here.
  list.add("norm", "LayerNorm far from zero", kFp32Variants, check_norm, NormShape{9, 1, 72}, kKinds[0],
           2000);
  for (const NormShape shape : {NormShape{0, 1, 8}, {5, 1, 7}, {61, 1, 24}, {3, 1, 1031}, {3, 1, 1024}}) {
    const std::string size = fmt::format("{} tokens of {}", shape.tokens, shape.width);
    list.add("norm", fmt::format("LayerNorm after bias, dropout and residual, {}", size), kMainVariants,
             check_norm_after_sum, shape, true, true, 0.1F);
    list.add("norm", fmt::format("RMSNorm after a residual, {}", size), kMainVariants, check_norm_after_sum,
             shape, false, false, 0.0F);
  }
  add_kinds(list, "norm_backward", check_norm_backward);
  for (const NormShape shape :
       {NormShape{0, 2, 16}, {5, 3, 6}, {7, 1, 16}, {9, 5, 64}, {3, 2, 96}, {37, 3, 128}, {4, 2, 256}}) {
    for (const bool backward : {false, true}) {
      list.add(backward ? "norm_backward" : "norm",
               fmt::format("RMSNorm with RoPE, {} tokens, {} heads of {}", shape.tokens, shape.groups,
                           shape.width),
               kMainVariants, check_norm_with_rope, shape, backward);
    }
  }
  list.add("norm_backward", "RMSNorm with RoPE, many heads", Variants(kAlignedVariants).first(1),
           check_norm_with_rope, NormShape{67, 64, 256}, true);
  // More lines than a GPU's blocks take in two turns.
  list.add("norm_backward", "LayerNorm, many tokens", Variants(kAlignedVariants).first(1),
           check_norm_backward, NormShape{1100, 1, 768}, kKinds[0]);
}

}  // namespace weft::check
