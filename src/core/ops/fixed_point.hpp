// Sums in 64-bit integers, which do not depend on their order. ops.hpp has the rules of all ops.
#pragma once

#include "base/random.hpp"
#include "core/tensor.hpp"

namespace weft::inline core {

// sums += x / 2^unit, rounded to the nearest. A term that does not fit leaves garbage, as `largest` shows.
struct FixedPointAdd {
  Tensor x;      // fp32 [1, n], or i64 and then added as it is
  Tensor sums;   // i64 [1, n]
  int unit = 0;  // Within ±126.
  bool overwrites = false;
  Tensor largest;  // With fp32: i32 [1, 1], raised to the bits of the largest |x|. A NaN's are the highest.

  int64_t bytes() const { return x.bytes() + (overwrites ? 1 : 2) * sums.bytes(); }
};

// y = sums·2^unit
struct FixedPointRead {
  // The sum of the squares as digits in base 2^32, the lowest first and not carried, and then the plain sum
  // modulo 2^64.
  static constexpr int kSquareDigits = 5, kTotals = kSquareDigits + 1;

  Tensor sums;  // i64 [1, n]
  Tensor y;     // fp32 [1, n]
  int unit = 0;
  Tensor totals;  // optional, i64 [1, kTotals], added to

  int64_t bytes() const { return bytes_in(sums, y); }
};

// One thread's part of those totals.
class FixedPointTotals {
 public:
  // `square_high` is the upper 64 bits of the value's square.
  WEFT_EVERYWHERE void add(int64_t value, uint64_t square_high) {
    const auto bits = static_cast<uint64_t>(value);
    const uint64_t square_low = bits * bits;
    plain_ += bits;
    low_ += square_low;
    square_high += low_ < square_low ? 1 : 0;
    middle_ += square_high;
    high_ += middle_ < square_high ? 1 : 0;
  }

  WEFT_EVERYWHERE uint64_t operator[](int index) const {
    if (index >= 4) return index == 4 ? high_ : plain_;
    return (index < 2 ? low_ : middle_) >> index % 2 * 32 & 0xffffffffU;
  }

 private:
  uint64_t low_ = 0, middle_ = 0, high_ = 0, plain_ = 0;
};

}  // namespace weft::inline core
