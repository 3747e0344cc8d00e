#include "parallel/zero/fixed_point.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace weft::parallel {
namespace {

constexpr int kSumBits = 62;
// The largest term may grow or shrink by so many bits from one step to the next.
constexpr int kSpareBits = 6;
constexpr int kLeastRange = -60;  // Below it a unit would be no normal fp32 number.
constexpr int kExponents = 256, kFractionBits = 23, kExponentBias = 126;  // Of fp32.

}  // namespace

// An all-reduce only adds, so each rank votes for the exponent of its largest term.
Metrics::Fields FixedPoint::metrics() {
  return {{.name = "term_exponents", .size = kExponents, .from_host = true, .is_count = true},
          {.name = "checksum_halves", .size = 2, .from_host = true, .is_count = true}};
}

void FixedPoint::begin_step(int range, int64_t terms) {
  range_ = range;
  unit_ = range + static_cast<int>(std::bit_width(static_cast<uint64_t>(terms - 1))) - kSumBits;
  if (!largest_) {
    largest_ = device_.allocate(DType::i32, 1, 1, Purpose::workspace);
    totals_ = device_.allocate(DType::i64, 1, FixedPointRead::kTotals, Purpose::workspace);
  }
  device_.zero(largest_);
  device_.zero(totals_);
}

void FixedPoint::add(const Tensor& terms, const Tensor& sums, bool overwrites) {
  device_.fixed_point_add({terms, sums, unit_, overwrites, largest_});
}

void FixedPoint::read(const Tensor& sums, const Tensor& gradient, bool counts) {
  device_.fixed_point_read({sums, gradient, unit_, counts ? totals_ : Tensor{}});
}

void FixedPoint::report(Metrics& metrics) {
  uint32_t largest = 0;
  std::array<uint64_t, FixedPointRead::kTotals> totals{};
  device_.download(largest_, &largest);
  device_.download(totals_, totals.data());
  metrics["term_exponents"][largest >> kFractionBits] = 1;
  for (const int half : {0, 1}) {
    const auto half_of = [&](uint64_t word) { return static_cast<uint32_t>(word >> 32 * half); };
    metrics["checksum_halves"][half] = half_of(totals.back());
    for (int digit = 0; digit < FixedPointRead::kSquareDigits; ++digit)
      metrics.add("gradient_squares", std::ldexp(half_of(totals.at(digit)), 32 * (digit + half)));
  }
}

void FixedPoint::conclude(Metrics& metrics) {
  int exponent = kExponents - 1;
  while (exponent > 0 && metrics["term_exponents"][exponent] == 0) --exponent;
  const bool is_finite = exponent < kExponents - 1;
  const std::span<const double> halves = metrics["checksum_halves"];
  outcome_ = {.next_range = range_,
              .checksum = static_cast<uint64_t>(halves[0]) + (static_cast<uint64_t>(halves[1]) << 32)};
  if (const int needed = exponent - kExponentBias; is_finite && exponent > 0) {
    outcome_.next_range = std::max(needed + kSpareBits, kLeastRange);
    outcome_.fits = needed <= range_ && range_ <= outcome_.next_range + kSpareBits;
  }
  const bool holds = is_finite && outcome_.fits;
  if (!holds) outcome_.checksum = 0;
  metrics.set("gradient_squares", holds ? std::ldexp(metrics["gradient_squares"][0], 2 * unit_) : NAN);
}

}  // namespace weft::parallel
