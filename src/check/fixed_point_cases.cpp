// Cases for sums in fixed point.
#include <fmt/ranges.h>

#include <bit>
#include <cmath>

#include "base/error.hpp"
#include "check/case_list.hpp"

namespace weft::check {
namespace {

constexpr int kFixedUnit = -40;

// Whole numbers below 2^bits, with few enough digits that a double holds them.
Operand whole_numbers(Trial& trial, int64_t count, int bits) {
  const Fill noise = trial.noise(std::ldexp(1, bits));
  return trial.matrix(DType::i64, 1, count, [&](int64_t, int64_t i) { return std::trunc(noise(0, i)); });
}

// The terms reach from a few units' halves, which are ties, up to 2^50 units.
void check_fixed_point_add(Trial& trial, int64_t count, bool overwrites, double last) {
  const Fill noise = trial.noise();
  const Operand x = trial.matrix(DType::fp32, 1, count, [&](int64_t, int64_t i) {
    if (i == count - 1) return last;
    return i % 7 == 0 ? std::ldexp(static_cast<double>(i % 9) - 4.5, kFixedUnit)
                      : std::ldexp(noise(0, i), 10 - static_cast<int>(i % 53));
  });
  const Operand sums = whole_numbers(trial, count, 50);
  const Operand largest = trial.dense(DType::i32, 1, 1, [](int64_t, int64_t) { return 5; });
  trial.run(&Device::fixed_point_add, {x, sums, kFixedUnit, overwrites, largest});
  if (std::abs(last) < 0x1p10) {
    trial.expect_exactly("sums", sums, [&](int64_t, int64_t i) {
      return std::nearbyint(std::ldexp(x.at(0, i), -kFixedUnit)) + (overwrites ? 0 : sums.at(0, i));
    });
  } else {
    trial.read(sums);
  }
  int32_t bits = largest.index(0);
  for (const double value : x.values)
    bits = std::max(bits, std::bit_cast<int32_t>(static_cast<float>(value)) & INT32_MAX);
  trial.expect_exactly("largest", largest, [&](int64_t, int64_t) { return bits; });
}

void check_whole_add(Trial& trial, int64_t count, bool overwrites) {
  const Operand x = whole_numbers(trial, count, 50), sums = whole_numbers(trial, count, 50);
  trial.run(&Device::fixed_point_add, {.x = x, .sums = sums, .overwrites = overwrites});
  trial.expect_exactly("sums", sums,
                       [&](int64_t, int64_t i) { return x.at(0, i) + (overwrites ? 0 : sums.at(0, i)); });
}

void check_fixed_point_read(Trial& trial, int64_t count, bool has_totals) {
  const Operand sums = whole_numbers(trial, count, 62), y = trial.matrix(DType::fp32, 1, count);
  const Operand totals = has_totals ? whole_numbers(trial, FixedPointRead::kTotals, 0) : Operand{};
  trial.run(&Device::fixed_point_read, {sums, y, kFixedUnit, totals});
  trial.expect_exactly("y", y, [&](int64_t, int64_t i) { return std::ldexp(sums.at(0, i), kFixedUnit); });
  if (!has_totals) return;
  trial.read(totals);
  std::array<uint64_t, FixedPointRead::kTotals> found{}, wanted{};
  trial.device().download(totals, found.data());
  for (const double value : sums.values) {
    const auto whole = static_cast<int64_t>(value);
    const __int128 square = static_cast<__int128>(whole) * whole;
    for (int digit = 0; digit < 4; ++digit) wanted.at(digit) += static_cast<uint32_t>(square >> 32 * digit);
    wanted.back() += static_cast<uint64_t>(whole);
  }
  for (auto* digits : {&found, &wanted}) {
    for (int digit = 0; digit + 1 < FixedPointRead::kSquareDigits; ++digit) {
      digits->at(digit + 1) += digits->at(digit) >> 32;
      digits->at(digit) &= UINT32_MAX;
    }
  }
  if (found != wanted) fail("the totals are {}, not {}", fmt::join(found, " "), fmt::join(wanted, " "));
}

}  // namespace

void add_fixed_point_cases(CaseList& list) {
  for (const int64_t count : {0, 1, 7, 1024, 40'003}) {
    for (const bool flag : {false, true}) {
      const std::string name = fmt::format("{} values{}", count, flag ? ", overwriting" : "");
      list.add("fixed_point_add", name, kFp32Variants, check_fixed_point_add, count, flag, -3.0);
      list.add("fixed_point_add", name + ", from i64", kFp32Variants, check_whole_add, count, flag);
      list.add("fixed_point_read", fmt::format("{} values{}", count, flag ? ", with totals" : ""),
               kFp32Variants, check_fixed_point_read, count, flag);
    }
  }
  for (const double last : {kNaN, -kInfinity, 1e30}) {
    list.add("fixed_point_add", fmt::format("{} shows in the largest", last), kFp32Variants.first(1),
             check_fixed_point_add, 1031, false, last);
  }
}

}  // namespace weft::check
