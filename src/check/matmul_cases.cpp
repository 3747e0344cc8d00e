// Cases for matrix products and their epilogues.
#include "check/case_list.hpp"

namespace weft::check {
namespace {

enum class Addend : uint8_t { none, separate, in_place };

struct Epilogue {
  const char* name = "plain";
  bool bias = false;
  Addend addend = Addend::none;
  bool fp32_output = false;
  bool activate = false;
  Activation activation = Activation::gelu_tanh;
};

struct Product {
  int64_t m = 0, n = 0, k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  Epilogue epilogue;
};

constexpr Epilogue kPlain;
constexpr Epilogue kAccumulate{.name = "added to fp32", .addend = Addend::in_place, .fp32_output = true};
constexpr Epilogue kResidual{.name = "bias and addend", .bias = true, .addend = Addend::separate};
constexpr Epilogue kGelu{.name = "bias and gelu_tanh", .bias = true, .activate = true};
constexpr std::array<Epilogue, 11> kEpilogues{{
    kPlain,
    kAccumulate,
    kResidual,
    kGelu,
    {.name = "bias", .bias = true},
    {.name = "in place", .addend = Addend::in_place},
    {.name = "into fp32", .fp32_output = true},
    {.name = "bias and addend into fp32", .bias = true, .addend = Addend::separate, .fp32_output = true},
    {.name = "gelu_erf", .activate = true, .activation = Activation::gelu_erf},
    {.name = "addend and silu", .addend = Addend::separate, .activate = true, .activation = Activation::silu},
    {.name = "in place and relu",
     .addend = Addend::in_place,
     .activate = true,
     .activation = Activation::relu},
}};

void check_matmul(Trial& trial, const Product& product) {
  const int64_t m = product.m, n = product.n, k = product.k;
  const Epilogue& epilogue = product.epilogue;
  const DType c_type = epilogue.fp32_output ? DType::fp32 : trial.type();
  const Operand a = product.transpose_a ? trial.input(k, m) : trial.input(m, k);
  const Operand b = product.transpose_b ? trial.input(n, k) : trial.input(k, n);
  const Operand bias = epilogue.bias ? trial.input(1, n) : Operand{};
  const Operand addend =
      epilogue.addend == Addend::none ? Operand{} : trial.matrix(c_type, m, n, trial.noise());
  const Matmul call{.a = a,
                    .b = b,
                    .c = epilogue.addend == Addend::in_place ? addend : trial.matrix(c_type, m, n),
                    .transpose_a = product.transpose_a,
                    .transpose_b = product.transpose_b,
                    .bias = bias,
                    .addend = addend,
                    .activated = epilogue.activate ? trial.output(m, n) : Operand{},
                    .activation = epilogue.activation};
  trial.run(&Device::matmul, call);
  trial.expect("c", call.c, [&](int64_t row, int64_t col) {
    Sum sum;
    sum.add(bias.or_zero(0, col));
    sum.add(addend.or_zero(row, col));
    for (int64_t i = 0; i < k; ++i) {
      sum.add((call.transpose_a ? a.at(i, row) : a.at(row, i)) *
              (call.transpose_b ? b.at(col, i) : b.at(i, col)));
    }
    return sum.total();
  });
  if (!call.activated) return;

  // Recomputation relies on this.
  trial.read(call.activated);
  const Activate apart{.activation = call.activation, .x = call.c, .y = trial.output(m, n)};
  trial.run(&Device::activate, apart);
  trial.expect_same("activated", call.activated, apart.y);
}

void add_product(CaseList& list, const Product& product, Variants variants = kMainVariants) {
  list.add(
      "matmul",
      fmt::format("{}{} m={} n={} k={}, {}", product.transpose_a ? 'T' : 'N', product.transpose_b ? 'T' : 'N',
                  product.m, product.n, product.k, product.epilogue.name),
      variants, [=](Trial& trial) { check_matmul(trial, product); });
}

}  // namespace

void add_matmul_cases(CaseList& list) {
  for (const bool transpose_a : {false, true}) {
    for (const bool transpose_b : {false, true}) {
      for (const Epilogue& epilogue : kEpilogues) {
        add_product(list, {19, 37, 23, transpose_a, transpose_b, epilogue});
        add_product(list, {24, 40, 32, transpose_a, transpose_b, epilogue});
        add_product(list, {5, 9, 0, transpose_a, transpose_b, epilogue});
      }
      add_product(list, {0, 8, 8, transpose_a, transpose_b, kGelu});
      add_product(list, {8, 0, 8, transpose_a, transpose_b, kResidual});
      add_product(list, {1, 1, 1, transpose_a, transpose_b, kPlain}, kEveryVariant);
      add_product(list, {1, 1100, 65, transpose_a, transpose_b, kResidual});
      add_product(list, {530, 1, 65, transpose_a, transpose_b, kPlain});
      // Past tiles of 64, 128 and 256 on both sides.
      add_product(list, {259, 261, 17, transpose_a, transpose_b, kResidual});
      // Deep enough to be summed in several blocks, between which a 16-bit c must not be rounded.
      add_product(list, {33, 35, 1043, transpose_a, transpose_b, kGelu});
      // A whole tile of 128, deep enough for a pipelined loop to go round, with a ragged last step.
      add_product(list, {128, 128, 203, transpose_a, transpose_b, kPlain});
    }
  }
  // A layer's three products, in multiples of 8 as fast paths want them, over whole and partial tiles.
  add_product(list, {136, 264, 200, false, true, kGelu});
  add_product(list, {264, 136, 136, false, false, kPlain});
  add_product(list, {136, 72, 520, true, false, kAccumulate});
  add_product(list, {128, 256, 64, false, true, kResidual});
  // A small layer's weight gradient over many tokens, for which a GPU splits the sum.
  add_product(list, {130, 20, 1600, true, false, kAccumulate});
  // Tiles that are visited in bands: one whole band, and a short one.
  add_product(list, {1160, 136, 8, false, true, kPlain});
}

}  // namespace weft::check
