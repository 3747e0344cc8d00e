// A sum of doubles that does not depend on their order. It is kept as digits, which are whole numbers in
// doubles, so that an all-reduce adds those of several ranks exactly. It takes 2^29 terms below 2^168, and
// drops their bits below 2^-96.
#pragma once

#include <span>

namespace weft::parallel {

constexpr int kExactSumDigits = 11;

void add_to_exact_sum(std::span<double> digits, double term);
// NaN if a term was not finite.
double value_of_exact_sum(std::span<const double> digits);

}  // namespace weft::parallel
