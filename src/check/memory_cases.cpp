// Cases for transfers, conversions, plain sums and random fills.
#include <numbers>

#include "base/error.hpp"
#include "check/case_list.hpp"

namespace weft::check {
namespace {

Fill values_of(const Operand& x) {
  return [&x](int64_t row, int64_t col) { return x.at(row, col); };
}

void check_upload(Trial& trial, Shape shape) {
  const Operand source = trial.input(shape.rows, shape.cols);
  const Operand to = trial.output(shape.rows, shape.cols);
  trial.run([&] {
    std::vector<std::byte> host(to.bytes());
    for (int64_t i = 0; i < to.size(); ++i) encode(source.values[i], to.dtype, &host[i * size_of(to.dtype)]);
    trial.device().upload(host.data(), to);
    std::ranges::fill(host, std::byte{0});  // The host's side is free at once.
    trial.device().synchronize();
  });
  trial.expect_exactly("to", to, values_of(source));
}

void check_download(Trial& trial, Shape shape) {
  const Operand from = trial.input(shape.rows, shape.cols);
  constexpr std::byte guard{0xa5};
  std::vector<std::byte> host(from.bytes() + 1, guard);
  trial.device().download(from, host.data());
  for (int64_t i = 0; i < from.size(); ++i) {
    const double found = decode(&host[i * size_of(from.dtype)], from.dtype);
    if (found != from.values[i]) fail("element {} arrived as {}, not {}", i, found, from.values[i]);
  }
  if (host.back() != guard) fail("the byte after the host's buffer was overwritten");
}

void check_zero(Trial& trial, Shape shape) {
  for (const DType dtype : {trial.type(), DType::fp64, DType::i32}) {
    const Operand x = dtype == DType::i32 ? trial.dense(dtype, shape.rows, shape.cols)
                                          : trial.matrix(dtype, shape.rows, shape.cols);
    trial.run([&] { trial.device().zero(x); });
    trial.expect_exactly(name_of(dtype), x, [](int64_t, int64_t) { return 0; });
  }
}

void expect_copied(Trial& trial, const Operand& from, const Operand& to) {
  trial.run([&] { trial.device().copy(from, to); });
  trial.expect_exactly(fmt::format("{} from {}", name_of(to.dtype), name_of(from.dtype)), to,
                       values_of(from));
}

void check_conversions(Trial& trial, Shape shape, const Fill& fill) {
  const auto [rows, cols] = shape;
  const Operand compute = trial.matrix(trial.type(), rows, cols, fill);
  const Operand single = trial.matrix(DType::fp32, rows, cols, fill);
  expect_copied(trial, compute, trial.output(rows, cols));
  expect_copied(trial, compute, trial.matrix(DType::fp32, rows, cols));
  expect_copied(trial, single, trial.output(rows, cols));
}

// Ties that round down and up in bf16 and in fp16, the ends of fp16's range, and values that are not finite.
double hard_to_round(int64_t row, int64_t col) {
  constexpr std::array values{0x1.01p0,     0x1.03p0, 0x1.010002p0, 0x1.002p0, 0x1.006p0,
                              0x1.002002p0, 65519.0,  65520.0,      0x1p-24,   0x1p-25,
                              0x1.8p-24,    3.4e38,   kInfinity,    kNaN,      0.0};
  return (row % 2 == 0 ? 1 : -1) * values.at(col % values.size());
}

void check_wide_copies(Trial& trial) {
  for (const DType dtype : {DType::fp64, DType::i32}) {
    expect_copied(trial, trial.dense(dtype, 5, 37, trial.noise(2e9)), trial.dense(dtype, 5, 37));
  }
}

void check_column_sums(Trial& trial, Shape shape) {
  const Operand x = trial.input(shape.rows, shape.cols);
  const Operand sums = trial.matrix(DType::fp32, 1, shape.cols, trial.noise());
  trial.run(&Device::add_column_sums, {.x = x, .sums = sums});
  trial.expect("sums", sums, [&](int64_t, int64_t col) {
    return sum_over({0, x.rows}, [&](int64_t row) { return x(row, col); }, sums(0, col));
  });
}

Operand run_add_squares(Trial& trial, const Tensor& x) {
  Operand total = trial.matrix(DType::fp64, 1, 1, [](int64_t, int64_t) { return 2.5; });
  trial.run(&Device::add_squares, {.slices = {x}, .total = total});
  return total;
}

void check_squares(Trial& trial, int64_t count, double last) {
  const Fill noise = trial.noise();
  const Fill fill = [&](int64_t, int64_t i) { return i == count - 1 ? last : noise(0, i); };
  const Operand x = trial.matrix(DType::fp32, 1, count, fill);
  const Operand total = run_add_squares(trial, x);
  const Estimate sum = sum_over({0, count}, [&](int64_t i) { return x(0, i) * x(0, i); }, total(0, 0));
  trial.expect("total", total, [&](int64_t, int64_t) { return sum; });

  const Operand moved =
      trial.matrix(DType::fp32, 1, count + 1, [&](int64_t, int64_t i) { return fill(0, i - 1); });
  trial.expect_same("total at another address", run_add_squares(trial, moved.slice_cols({1, count + 1})),
                    total);
}

// They have more tiles than a GPU has blocks for, so that some blocks go on into a later slice.
void check_squares_of_slices(Trial& trial) {
  const Operand x = trial.matrix(DType::fp32, 1, 70'001, trial.noise()),
                total = trial.matrix(DType::fp64, 1, 1, trial.noise());
  constexpr int kRepeats = 30;
  SumSquares call{.total = total};
  Sum sum;
  sum.add(total(0, 0));
  for (int64_t i = 0; i < kRepeats + 5; ++i) {
    const Range cols = i < kRepeats ? Range{i, x.cols} : Range{i, i + i % 3 * 2049};
    call.slices.push_back(x.slice_cols(cols));
    sum.add(sum_over(cols, [&](int64_t col) { return x(0, col) * x(0, col); }));
  }
  trial.run(&Device::add_squares, call);
  trial.expect("total", total, [&](int64_t, int64_t) { return sum.total(); });
}

void check_fill_normal(Trial& trial, Shape shape) {
  const FillNormal call{.x = trial.matrix(DType::fp32, shape.rows, shape.cols),
                        .key = 0x123456789abcdef0,
                        .first_row = (int64_t{1} << 32) + 5,
                        .first_col = 1001,
                        .init_std = 0.02F};
  trial.run(&Device::fill_normal, call);
  trial.expect("x", call.x, [&](int64_t row, int64_t col) {
    const uint64_t row_key = subkey(call.key, call.first_row + row);
    const auto column = static_cast<uint32_t>(call.first_col + col);
    const double uniform = ((random_word(row_key, 2 * column) >> 8) + 1) * 0x1p-24;
    const double angle = (random_word(row_key, 2 * column + 1) >> 8) * 0x1p-23 * std::numbers::pi;
    // The angle is rounded before its cosine is taken.
    const Estimate cosine{std::cos(angle), kEpsilon * angle + kFunctionEpsilon};
    return call.init_std * sqrt(-2 * log(Estimate(uniform))) * cosine;
  });

  // Ranks fill different boxes of one weight, and must agree to the bit.
  const Box box{{shape.rows / 2, shape.rows}, {shape.cols / 3, shape.cols}};
  FillNormal part = call;
  part.x = trial.matrix(DType::fp32, box.rows.size(), box.cols.size());
  part.first_row += box.rows.begin;
  part.first_col += box.cols.begin;
  trial.run(&Device::fill_normal, part);
  trial.expect_same("a box of x", part.x, call.x.slice(box));
}

void add_shapes(CaseList& list, const char* kernel, Variants variants, void (*body)(Trial&, Shape)) {
  for (const Shape shape : kShapes) list.add(kernel, shape.name(), variants, body, shape);
}

}  // namespace

void add_memory_cases(CaseList& list) {
  add_shapes(list, "upload", kEveryVariant, check_upload);
  add_shapes(list, "download", kEveryVariant, check_download);
  add_shapes(list, "zero", kMainVariants, check_zero);
  add_shapes(list, "copy", kEveryVariant,
             [](Trial& trial, Shape shape) { check_conversions(trial, shape, trial.noise()); });
  list.add("copy", "rounds ties to even", kEveryVariant, check_conversions, Shape{2, 47}, hard_to_round);
  list.add("copy", "fp64 and i32", kFp32Variants, check_wide_copies);
  add_shapes(list, "add_column_sums", kEveryVariant, check_column_sums);
  for (const int64_t count : {0, 1, 7, 1024, 70001}) {
    list.add("add_squares", fmt::format("{} values", count), kFp32Variants, check_squares, count, 3);
  }
  for (const double last : {kNaN, -kInfinity}) {
    list.add("add_squares", fmt::format("{} reaches the total", last), kFp32Variants, check_squares, 1031,
             last);
  }
  list.add("add_squares", "many slices", kFp32Variants.first(1), check_squares_of_slices);
  add_shapes(list, "fill_normal", kFp32Variants, check_fill_normal);
}

}  // namespace weft::check
