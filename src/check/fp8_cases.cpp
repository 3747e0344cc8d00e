// Cases for rounding to e4m3, and for GEMMs of such operands.
#include <numeric>

#include "check/epilogues.hpp"

namespace weft::check {
namespace {

constexpr std::array<Variant, 2> kFp8Variants{{{DType::bf16, Layout::dense}, {DType::bf16, Layout::padded}}};

std::vector<int32_t> offsets_of(const std::vector<int32_t>& tokens) {
  if (tokens.empty()) return {};
  std::vector<int32_t> offsets(tokens.size() + 1);
  std::partial_sum(tokens.begin(), tokens.end(), offsets.begin() + 1);
  return offsets;
}

// From the definitions, and not by the bits that the kernels work on.
double scale_for(double largest) {
  if (largest == 0 || !std::isfinite(largest)) return largest == 0 ? 0 : kNaN;
  double scale = 0x1p-100;
  while (largest / scale > 448) scale *= 2;
  return scale;
}

double nearest_e4m3(double value, double scale) {
  if (scale == 0) return 0;
  const double scaled = value / scale;
  if (scaled == 0 || std::isnan(scaled)) return scaled;
  const double spacing = std::ldexp(1, std::max(std::ilogb(scaled), -6) - 3);
  return std::nearbyint(scaled / spacing) * spacing;
}

enum class Fp8Values : uint8_t { wide, every_rounding, not_finite };

struct QuantizeCase {
  const char* name = "";
  int64_t rows = 0, cols = 0;
  int64_t blocks = 1;
  std::vector<int32_t> tokens{};  // Of each expert, if there are offsets.
  Fp8Values values = Fp8Values::wide;

  int64_t segments() const { return tokens.empty() ? blocks : std::ssize(tokens); }
};

Fill fill_for(Trial& trial, const QuantizeCase& shape) {
  return [&shape, noise = trial.noise()](int64_t row, int64_t col) -> double {
    if (shape.values == Fp8Values::every_rounding) {
      // All bf16 numbers from 2^-13 to 512 in turn. Half of the rows end in 448, and so have a scale of 1.
      const int64_t index = row / 2 * (shape.cols - 1) + col;
      if (col == shape.cols - 1) return row % 2 == 0 ? 448 : 450;
      return std::ldexp(col % 2 == 0 ? 128 + index % 128 : -128 - index % 128,
                        static_cast<int>(index / 128 % 22) - 20);
    }
    if (shape.values == Fp8Values::not_finite && row == col && row < 3)
      return std::array{kNaN, kInfinity, -kInfinity}.at(row);
    if (row % 11 == 7 || col % 13 == 5) return 0;
    const int64_t exponent = row % 29 == 20 ? -120 : row % 5 * 3 - col % 7 * 2;
    return std::ldexp(noise(row, col), static_cast<int>(exponent));
  };
}

// The rows of x that a segment has, and where its transposed copy starts.
struct Segment {
  Range rows;
  int64_t first_row = 0, first_col = 0;
};

std::vector<Segment> segments_of(const QuantizeCase& shape) {
  const std::vector<int32_t> offsets = offsets_of(shape.tokens);
  std::vector<Segment> segments(shape.segments());
  for (int64_t i = 0; i < shape.segments(); ++i) {
    segments[i] = offsets.empty()
                      ? Segment{part_of(shape.rows, shape.blocks, i), i * shape.cols, 0}
                      : Segment{{offsets[i], offsets[i + 1]}, 0, fp8_expert_start<int64_t>(offsets[i], i)};
  }
  return segments;
}

double largest_magnitude(const Operand& x, const Box& box) {
  double largest = 0;
  for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
    for (int64_t col = box.cols.begin; col < box.cols.end; ++col)
      largest = std::isnan(x.at(row, col)) ? kInfinity : std::max(largest, std::abs(x.at(row, col)));
  }
  return largest;
}

// What a `Quantize` must write.
struct Fp8Copy {
  Shape shape;
  std::vector<double> values, scales;

  Fp8Copy(const Operand& x, const QuantizeCase& layout, bool transposed) : shape{x.rows, x.cols} {
    if (!transposed) {
      for (int64_t row = 0; row < x.rows; ++row) {
        scales.push_back(scale_for(largest_magnitude(x, {{row, row + 1}, {0, x.cols}})));
        for (int64_t col = 0; col < x.cols; ++col)
          values.push_back(nearest_e4m3(x.at(row, col), scales.back()));
      }
      return;
    }
    shape = layout.tokens.empty() ? Shape{layout.blocks * x.cols, round_up(x.rows / layout.blocks, kFp8Unit)}
                                  : Shape{x.cols, fp8_expert_start(x.rows, layout.segments())};
    values.resize(shape.rows * shape.cols);
    for (const auto& [rows, first_row, first_col] : segments_of(layout)) {
      for (int64_t col = 0; col < x.cols; ++col) {
        scales.push_back(scale_for(largest_magnitude(x, {rows, {col, col + 1}})));
        for (int64_t i = 0; i < rows.size(); ++i)
          values[(first_row + col) * shape.cols + first_col + i] =
              nearest_e4m3(x.at(rows.begin + i, col), scales.back());
      }
    }
  }

  Fill value_at() const {
    return [this](int64_t row, int64_t col) { return values[row * shape.cols + col]; };
  }
  Fill scale_at() const {
    return [this](int64_t, int64_t i) { return scales[i]; };
  }
  Fp8Matrix place(Trial& trial, bool filled) const {
    return {trial.matrix(DType::e4m3, shape.rows, shape.cols, filled ? value_at() : Fill{}),
            trial.dense(DType::fp32, 1, std::ssize(scales), filled ? scale_at() : Fill{})};
  }
  void expect_in(Trial& trial, const Fp8Matrix& found) const {
    if (!found) return;
    trial.expect_exactly("scales", found.scales, scale_at());
    trial.expect_exactly("values", found.values, value_at());
  }
};

void check_quantize(Trial& trial, const QuantizeCase& shape, bool plain, bool transposed) {
  const Operand x = trial.matrix(DType::bf16, shape.rows, shape.cols, fill_for(trial, shape));
  const Fp8Copy by_row(x, shape, false), by_col(x, shape, true);
  const Quantize call{.x = x,
                      .plain = plain ? by_row.place(trial, false) : Fp8Matrix{},
                      .transposed = transposed ? by_col.place(trial, false) : Fp8Matrix{},
                      .blocks = shape.blocks,
                      .offsets = trial.offsets(offsets_of(shape.tokens))};
  trial.run(&Device::quantize, call);
  by_row.expect_in(trial, call.plain);
  by_col.expect_in(trial, call.transposed);
}

void check_quantize_beside_zeros(Trial& trial, const QuantizeCase& shape) {
  const Fill values = fill_for(trial, shape);
  const auto beside_zeros = [](int64_t row) { return row % 7 == 0 || row % 16 == 15; };
  const auto with = [&](double there) {
    return trial.matrix(DType::bf16, shape.rows, shape.cols, [&](int64_t row, int64_t col) {
      return beside_zeros(row) ? there : values(row, col);
    });
  };
  const Operand x = with(0x1p40);
  const Fp8Copy by_row(x, shape, false), by_col(with(0), shape, true);
  const Quantize call{.x = x,
                      .plain = {.scales = by_row.place(trial, false).scales},
                      .transposed = by_col.place(trial, false),
                      .offsets = trial.offsets(offsets_of(shape.tokens)),
                      .partner_scales = trial.dense(DType::fp32, 1, x.rows, [&](int64_t, int64_t row) {
                        return beside_zeros(row) ? 0 : 0x1p-100;
                      })};
  trial.run(&Device::quantize, call);
  trial.expect_exactly("row scales", call.plain.scales, by_row.scale_at());
  by_col.expect_in(trial, call.transposed);
}

void check_dequantize(Trial& trial, const QuantizeCase& shape) {
  const Operand x = trial.matrix(DType::bf16, shape.rows, shape.cols, fill_for(trial, shape));
  const std::vector<int32_t> offsets = offsets_of(shape.tokens);
  const Fp8Copy copy(x, shape, !offsets.empty());
  const Dequantize call{copy.place(trial, true), trial.output(x.rows, x.cols), trial.offsets(offsets)};
  trial.run(&Device::dequantize, call);
  trial.expect_exactly("y", call.y, [&](int64_t row, int64_t col) {
    const int64_t expert = std::ranges::upper_bound(offsets, row) - offsets.begin() - 1;
    const double scale = copy.scales[offsets.empty() ? row : expert * x.cols + col];
    return nearest_e4m3(x.at(row, col), scale) * scale;
  });
}

// Whole numbers keep every sum within the 14 bits that a GPU's tensor cores may have.
enum class Fp8Terms : uint8_t {
  small_integers,
  every_code,  // In b, with one term in each sum.
  fading,      // 1,024 large terms, and then many that are too small to move a sum of 14 bits.
};

struct ScaledCase {
  int64_t m = 0, n = 0, k = 0;
  Epilogue epilogue;
  std::vector<int32_t> tokens{};  // Of each expert. They add up to m, or in a wgrad to k.
  Fp8Terms terms = Fp8Terms::small_integers;
};

Fill terms_for(Trial& trial, Fp8Terms terms, bool of_b) {
  return [=, noise = trial.noise(4)](int64_t row, int64_t col) -> double {
    if (terms == Fp8Terms::fading) return col < 1024 ? 4 : 0.125;
    if (terms == Fp8Terms::small_integers) return std::round(noise(row, col));
    if (!of_b) return row == col ? 1 : 0;
    const int64_t code = (row * 16 + col) % 127;
    return std::ldexp((row % 16 < 8 ? 1 : -1) * (code < 8 ? 2 * code : 8 + code % 8),
                      static_cast<int>(code / 8) - 10);
  };
}

void check_scaled_matmul(Trial& trial, const ScaledCase& gemm) {
  const std::vector<int32_t> offsets = offsets_of(gemm.tokens);
  const int64_t m = gemm.m, n = gemm.n, experts = std::max<int64_t>(1, std::ssize(gemm.tokens));
  const bool cuts_depth = !offsets.empty() && gemm.epilogue.fp32_output;
  const auto depth_of = [&](int64_t expert) {
    return cuts_depth
               ? Range{0, gemm.tokens[expert]}.shifted(fp8_expert_start<int64_t>(offsets[expert], expert))
               : Range{0, gemm.k};
  };
  std::vector<bool> is_used(cuts_depth ? fp8_expert_start(gemm.k, experts) : gemm.k);
  for (int64_t expert = 0; expert < experts; ++expert)
    std::fill_n(is_used.begin() + depth_of(expert).begin, depth_of(expert).size(), true);
  const auto values = [&](int64_t rows, bool of_b) {
    const Fill terms = terms_for(trial, gemm.terms, of_b);
    return trial.matrix(DType::e4m3, rows, std::ssize(is_used),
                        [&](int64_t row, int64_t col) { return is_used[col] ? terms(row, col) : 0; });
  };
  const auto scales = [&](int64_t count) {
    const Fill exponents = trial.noise(2, -3);
    return trial.dense(DType::fp32, 1, count,
                       [&](int64_t, int64_t i) { return std::exp2(std::round(exponents(0, i))); });
  };
  const int64_t rows = cuts_depth ? experts * m : m;
  const Operand a = values(m, false), b = values(cuts_depth ? n : experts * n, true);
  const Operand a_scales = scales(rows), b_scales = scales(experts * n), bounds = trial.offsets(offsets);
  check_gemm(
      trial, {.a = a, .b = b, .transpose_b = true}, {rows, n}, gemm.epilogue,
      [&](const Matmul& call) {
        trial.run(&Device::scaled_matmul, {call, a_scales, b_scales, bounds, gemm.k});
      },
      [&](int64_t row, int64_t col) {
        int64_t expert = row / m;
        if (!offsets.empty() && !cuts_depth)
          expert = std::ranges::upper_bound(offsets, row) - offsets.begin() - 1;
        const Range depth = depth_of(expert);
        Sum sum;
        for (int64_t i = depth.begin; i < depth.end; ++i) {
          sum.add(a.at(row % m, i) * b.at(cuts_depth ? col : expert * n + col, i) * a_scales.at(0, row) *
                  b_scales.at(0, expert * n + col));
        }
        return sum;
      });
}

void add_quantize_cases(CaseList& list) {
  for (const QuantizeCase& shape : std::vector<QuantizeCase>{
           {"no rows", 0, 16},
           {"one row", 1, 16},
           {"ragged", 37, 48},
           {"past a tile each way", 131, 272},
           {"3 blocks", 432, 32, 3},
           {"experts", 306, 48, 1, {0, 5, 130, 0, 128, 43, 0}},
           {"experts with no tokens", 0, 16, 1, {0, 0}},
           {.name = "every rounding", .rows = 46, .cols = 128, .values = Fp8Values::every_rounding},
           {.name = "not finite", .rows = 19, .cols = 32, .values = Fp8Values::not_finite}}) {
    list.add("quantize", fmt::format("{}, both copies", shape.name), kFp8Variants, check_quantize, shape,
             true, true);
    for (const bool plain : {true, false}) {
      list.add("quantize", fmt::format("{}, {}", shape.name, plain ? "plain" : "transposed"),
               Variants(kFp8Variants).first(1), check_quantize, shape, plain, !plain);
    }
    list.add("dequantize", shape.name, kFp8Variants, check_dequantize, shape);
    if (shape.rows > 128 && shape.blocks == 1) {
      list.add("quantize", fmt::format("{}, beside tokens of zeros", shape.name), kFp8Variants,
               check_quantize_beside_zeros, shape);
    }
  }
}

}  // namespace

void add_fp8_cases(CaseList& list) {
  add_quantize_cases(list);
  const auto add = [&](const ScaledCase& gemm, const char* remark = "", size_t variants = 1) {
    list.add("scaled_matmul",
             fmt::format("m={} n={} k={}{}, {}{}", gemm.m, gemm.n, gemm.k,
                         gemm.tokens.empty() ? "" : fmt::format(", {} experts", gemm.tokens.size()),
                         gemm.epilogue.name, remark),
             Variants(kFp8Variants).last(variants), check_scaled_matmul, gemm);
  };
  constexpr Epilogue kRelu{.name = "relu", .follows = Follows::activation, .activation = Activation::relu};
  for (const Epilogue& epilogue : {kPlain, kResidual, kInPlace, kGelu, kGeluBackward, kSwiglu,
                                   kSwigluBackward, kRelu, kIntoFp32, kAccumulate}) {
    add({19, 32, 48, epilogue}, "", 2);
    add({0, 32, 16, epilogue});
    // Several tiles for each block, whose epilogues run inside the next tile's loop.
    add({520, 288, 144, epilogue});
  }
  for (const Epilogue& epilogue : {kIntoFp32, kAccumulate}) {
    add({16, 32, 0, epilogue});
    add({48, 32, 4112, epilogue});  // Hopper splits this sum.
    add({16, 16, 4096, epilogue, {}, Fp8Terms::fading}, ", fading terms");
    add({16, 16, 4096, epilogue, {4096, 0}, Fp8Terms::fading}, ", fading terms");
    add({48, 144, 306, epilogue, {0, 5, 130, 0, 128, 43, 0}}, "", 2);
    add({16, 16, 0, epilogue, {0, 0}});
  }
  add({16, 16, 16, kPlain, {}, Fp8Terms::every_code}, ", every code");
  add({40, 32, 1168, kPlain});  // Round the ring of stages twice.
  for (const Epilogue& epilogue : {kPlain, kSwiglu, kSwigluBackward})
    add({306, 288, 48, epilogue, {0, 5, 258, 0, 1, 42, 0}}, "", 2);
}

}  // namespace weft::check
