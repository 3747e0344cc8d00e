// Cases for GEMMs, dense and grouped, and their epilogues.
#include <numeric>

#include "check/epilogues.hpp"

namespace weft::check {
namespace {

struct GemmCase {
  int64_t m = 0, n = 0, k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  Epilogue epilogue;
  std::vector<int32_t> offsets;  // If it is grouped.
};

constexpr std::array<Epilogue, 13> kEpilogues{{
    kPlain,
    kAccumulate,
    kResidual,
    kGelu,
    {.name = "bias", .bias = true},
    kInPlace,
    kIntoFp32,
    kGeluBackward,
    kSwigluBackward,
    {.name = "bias and addend into fp32", .bias = true, .addend = Optional::separate, .fp32_output = true},
    {.name = "gelu_erf", .follows = Follows::activation, .activation = Activation::gelu_erf},
    {.name = "addend and silu",
     .addend = Optional::separate,
     .follows = Follows::activation,
     .activation = Activation::silu},
    {.name = "in place and relu",
     .addend = Optional::in_place,
     .follows = Follows::activation,
     .activation = Activation::relu},
}};

// One element of op(a)·op(b), where the weights of a grouped call lie expert below expert.
Sum product_at(const GemmCase& gemm, const Operand& a, const Operand& b, int64_t row, int64_t col) {
  Range depth{0, gemm.k};
  int64_t first_of_b = 0;
  if (const std::vector<int32_t>& offsets = gemm.offsets; !offsets.empty() && gemm.transpose_a) {
    depth = {offsets[row / gemm.m], offsets[row / gemm.m + 1]};
    row %= gemm.m;
  } else if (!offsets.empty()) {
    const int64_t expert = std::ranges::upper_bound(offsets, row) - offsets.begin() - 1;
    first_of_b = expert * (gemm.transpose_b ? gemm.n : gemm.k);
  }
  Sum sum;
  for (int64_t i = depth.begin; i < depth.end; ++i) {
    sum.add((gemm.transpose_a ? a.at(i, row) : a.at(row, i)) *
            (gemm.transpose_b ? b.at(first_of_b + col, i) : b.at(first_of_b + i, col)));
  }
  return sum;
}

void check_matmul(Trial& trial, const GemmCase& gemm) {
  const int64_t m = gemm.m, n = gemm.n, k = gemm.k;
  const int64_t experts = std::max<int64_t>(1, std::ssize(gemm.offsets) - 1);
  const int64_t weights = gemm.transpose_a ? 1 : experts, rows = gemm.transpose_a ? experts * m : m;
  const Operand a = gemm.transpose_a ? trial.input(k, m) : trial.input(m, k);
  const Operand b = gemm.transpose_b ? trial.input(weights * n, k) : trial.input(weights * k, n);
  const Operand offsets = trial.offsets(gemm.offsets);
  check_gemm(
      trial, {.a = a, .b = b, .transpose_a = gemm.transpose_a, .transpose_b = gemm.transpose_b}, {rows, n},
      gemm.epilogue,
      [&](const Matmul& call) {
        offsets ? trial.run(&Device::matmul_group, {call, offsets}) : trial.run(&Device::matmul, call);
      },
      [&](int64_t row, int64_t col) { return product_at(gemm, a, b, row, col); });
}

std::string layout_of(const GemmCase& gemm) {
  return {gemm.transpose_a ? 'T' : 'N', gemm.transpose_b ? 'T' : 'N'};
}

void add_gemm(CaseList& list, const GemmCase& gemm, Variants variants = kMainVariants) {
  list.add("matmul",
           fmt::format("{} m={} n={} k={}, {}", layout_of(gemm), gemm.m, gemm.n, gemm.k, gemm.epilogue.name),
           variants, check_matmul, gemm);
}

// On a Hopper card with four multiprocessors, each of these widths has a kernel of its own for each ending.
void add_hopper_tiles(CaseList& list) {
  for (const int64_t n : {121, 187, 251}) {
    add_gemm(list, {260, n, 70, true, false, kAccumulate}, kAlignedVariants);
    for (const bool transpose_b : {false, true}) {
      for (const Epilogue& epilogue : {kPlain, kResidual, kIntoFp32})
        add_gemm(list, {260, n, 70, false, transpose_b, epilogue}, kAlignedVariants);
    }
  }
  // Several tiles for each block, whose epilogues run inside the next tile's loop.
  add_gemm(list, {520, 272, 72, false, false, kGelu}, kAlignedVariants);
  add_gemm(list, {520, 272, 72, false, true, kGeluBackward}, kAlignedVariants);
  add_gemm(list, {520, 272, 72, false, true, kSwiglu}, kAlignedVariants);
  add_gemm(list, {520, 272, 72, false, false, kSwigluBackward}, kAlignedVariants);
  // Sums that are split.
  for (const Epilogue& epilogue : {kResidual, kAccumulate})
    add_gemm(list, {9, 21, 4100, false, true, epilogue}, kAlignedVariants);
}

struct ExpertLayer {
  const char* name = "";
  std::vector<int32_t> tokens;  // Of each expert.
  int64_t inputs = 0, outputs = 0;
};

// The three GEMMs of y = x·wᵀ, with each of their endings.
void add_expert_layer(CaseList& list, const ExpertLayer& layer, const std::vector<Epilogue>& forward,
                      const std::vector<Epilogue>& dgrad, const std::vector<Epilogue>& wgrad) {
  std::vector<int32_t> offsets(layer.tokens.size() + 1);
  std::partial_sum(layer.tokens.begin(), layer.tokens.end(), offsets.begin() + 1);
  const auto add = [&](int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b,
                       const std::vector<Epilogue>& epilogues) {
    for (const Epilogue& epilogue : epilogues) {
      const GemmCase gemm{m, n, k, transpose_a, transpose_b, epilogue, offsets};
      list.add("matmul_group", fmt::format("{} {}, {}", layout_of(gemm), layer.name, epilogue.name),
               kMainVariants, check_matmul, gemm);
    }
  };
  add(offsets.back(), layer.outputs, layer.inputs, false, true, forward);
  add(offsets.back(), layer.inputs, layer.outputs, false, false, dgrad);
  add(layer.outputs, layer.inputs, offsets.back(), true, false, wgrad);
}

std::vector<int32_t> few_tokens_each(int32_t experts) {
  std::vector<int32_t> tokens(experts);
  for (int32_t expert = 0; expert < experts; ++expert) tokens[expert] = expert * 7 % 11;
  return tokens;
}

void add_grouped_cases(CaseList& list) {
  for (const ExpertLayer& layer : std::vector<ExpertLayer>{{"ragged", {0, 5, 0, 19, 1, 33, 0}, 23, 38},
                                                           {"multiples of 8", {7, 0, 34, 16, 1}, 24, 48},
                                                           {"no tokens", {0, 0, 0}, 8, 16}}) {
    add_expert_layer(list, layer, {kPlain, kInPlace, kIntoFp32, kSwiglu},
                     {kPlain, kInPlace, kAccumulate, kSwigluBackward}, {kPlain, kIntoFp32, kAccumulate});
  }
  for (const ExpertLayer& layer : std::vector<ExpertLayer>{{"one expert", {21}, 16, 8},
                                                           {"70 experts", few_tokens_each(70), 16, 24},
                                                           {"260 experts", few_tokens_each(260), 8, 8},
                                                           {"past a tile each way", {3, 0, 131}, 136, 136},
                                                           {"many tokens", {2, 811}, 16, 24},
                                                           {"wide", {9, 2}, 8, 1096}}) {
    add_expert_layer(list, layer, {kPlain}, {kPlain}, {kAccumulate});
  }
}

}  // namespace

void add_matmul_cases(CaseList& list) {
  for (const bool transpose_a : {false, true}) {
    for (const bool transpose_b : {false, true}) {
      for (const Epilogue& epilogue : kEpilogues) {
        add_gemm(list, {19, 37, 23, transpose_a, transpose_b, epilogue});
        add_gemm(list, {24, 40, 32, transpose_a, transpose_b, epilogue});
        add_gemm(list, {5, 9, 0, transpose_a, transpose_b, epilogue});
      }
      add_gemm(list, {19, 38, 23, transpose_a, transpose_b, kSwiglu});
      add_gemm(list, {24, 48, 32, transpose_a, transpose_b, kSwiglu});
      add_gemm(list, {0, 8, 8, transpose_a, transpose_b, kGelu});
      add_gemm(list, {8, 0, 8, transpose_a, transpose_b, kResidual});
      add_gemm(list, {1, 1, 1, transpose_a, transpose_b, kPlain}, kEveryVariant);
      add_gemm(list, {1, 1100, 65, transpose_a, transpose_b, kResidual});
      add_gemm(list, {530, 1, 65, transpose_a, transpose_b, kPlain});
      // Past tiles of 64, 128 and 256 on both sides.
      add_gemm(list, {259, 261, 17, transpose_a, transpose_b, kResidual});
      // Deep enough to be summed in several blocks, between which a 16-bit c must not be rounded.
      add_gemm(list, {33, 35, 1043, transpose_a, transpose_b, kGelu});
      // A whole tile of 128, deep enough for a pipelined loop to go round, with a ragged last step.
      add_gemm(list, {128, 128, 203, transpose_a, transpose_b, kPlain});
    }
  }
  // A layer's three GEMMs, in multiples of 8 as fast paths want them, over whole and partial tiles.
  add_gemm(list, {136, 264, 200, false, true, kGelu});
  add_gemm(list, {264, 136, 136, false, false, kPlain});
  add_gemm(list, {136, 72, 520, true, false, kAccumulate});
  add_gemm(list, {128, 256, 64, false, true, kResidual});
  // A small layer's wgrad over many tokens, for which a GPU splits the sum.
  add_gemm(list, {130, 20, 1600, true, false, kAccumulate});
  // Tiles that are visited in bands: one whole band, and a short one.
  add_gemm(list, {1160, 136, 8, false, true, kPlain});
  add_hopper_tiles(list);
  add_grouped_cases(list);
}

}  // namespace weft::check
