#include "parallel/exact_sum.hpp"

#include <cmath>
#include <vector>

namespace weft::parallel {
namespace {

constexpr int kDigitBits = 24, kLowestBit = -96;

}  // namespace

void add_to_exact_sum(std::span<double> digits, double term) {
  for (int i = kExactSumDigits; i-- > 0;) {
    const double digit = std::trunc(std::ldexp(term, -kLowestBit - i * kDigitBits));
    digits[i] += digit;
    term -= std::ldexp(digit, kLowestBit + i * kDigitBits);
  }
}

// Carried, a number has only one set of digits, and so only one rounding.
double value_of_exact_sum(std::span<const double> digits) {
  std::vector<double> carried(digits.begin(), digits.end());
  for (int i = 0; i + 1 < kExactSumDigits; ++i) {
    const double carry = std::floor(std::ldexp(carried[i], -kDigitBits));
    carried[i] -= std::ldexp(carry, kDigitBits);
    carried[i + 1] += carry;
  }
  double value = 0;
  for (int i = kExactSumDigits; i-- > 0;) value = std::ldexp(value, kDigitBits) + carried[i];
  return std::ldexp(value, kLowestBit);
}

}  // namespace weft::parallel
