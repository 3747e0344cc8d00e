// Where every tolerance comes from. A reference is its plain formula in float64, written on numbers that also
// carry a bound on how far the same formula in fp32 may have strayed: a running error analysis (Higham,
// "Accuracy and Stability of Numerical Algorithms", section 3.3). No case has a tolerance of its own to tune.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "base/range.hpp"
#include "core/dtype.hpp"

namespace weft::check {

// Each operation is allowed twice fp32's rounding error, which leaves a kernel free to regroup a formula.
constexpr double kEpsilon = std::numeric_limits<float>::epsilon();
// Vector and GPU versions of exp, log, tanh and erf are good to a few units in the last place.
constexpr double kFunctionEpsilon = 4 * kEpsilon;
// Anything smaller may be flushed to zero.
constexpr double kUnderflow = 2.0 * std::numeric_limits<float>::min();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

struct Estimate {
  double value = 0;
  double error = 0;

  Estimate() = default;
  // Implicit, since an input or a constant is an estimate without error.
  Estimate(double exact_value, double error_bound = 0) : value(exact_value), error(error_bound) {}
};

// Storing loses at most half a unit in the last place, or half the spacing of fp16's subnormal numbers.
inline Estimate stored_as(DType dtype, Estimate x) {
  const double size = std::abs(x.value) + x.error;
  if (dtype == DType::bf16) return {x.value, x.error + 0x1p-8 * size + kUnderflow};
  if (dtype == DType::fp16) return {x.value, x.error + std::max(0x1p-11 * size, 0x1p-25)};
  if (dtype == DType::fp32) return {x.value, x.error + 0x1p-24 * size + kUnderflow};
  return {x.value, x.error + 0x1p-53 * size};
}

inline Estimate operator-(Estimate x) { return {-x.value, x.error}; }
inline Estimate operator+(Estimate a, Estimate b) {
  return {a.value + b.value, a.error + b.error + kEpsilon * (std::abs(a.value) + std::abs(b.value))};
}
inline Estimate operator-(Estimate a, Estimate b) { return a + -b; }
inline Estimate operator*(Estimate a, Estimate b) {
  const double product = a.value * b.value;
  const double inherited = std::abs(a.value) * b.error + (std::abs(b.value) + b.error) * a.error;
  return {product, inherited + kEpsilon * std::abs(product)};
}
inline Estimate operator/(Estimate a, Estimate b) {
  const double quotient = a.value / b.value;
  const double inherited = (a.error + std::abs(quotient) * b.error) / (std::abs(b.value) - b.error);
  return {quotient, inherited + 2 * kEpsilon * std::abs(quotient)};  // It may go through a reciprocal.
}

inline Estimate sqrt(Estimate x) {
  const double root = std::sqrt(x.value);
  return {root, root - std::sqrt(std::max(x.value - x.error, 0.0)) + kEpsilon * root};
}
inline Estimate exp(Estimate x) {
  const double power = std::exp(x.value);
  if (power == 0) return {0, kUnderflow};
  // Changing to base 2 rounds the argument once more.
  return {power,
          power * (std::expm1(x.error + kEpsilon * std::abs(x.value)) + kFunctionEpsilon) + kUnderflow};
}
inline Estimate log(Estimate x) {
  const double logarithm = std::log(x.value);
  return {logarithm, x.error / (x.value - x.error) + kFunctionEpsilon * std::max(1.0, std::abs(logarithm))};
}
// These two lie within ±1, so their own error is absolute.
inline Estimate tanh(Estimate x) {
  const double value = std::tanh(x.value);
  return {value, (1 - value * value) * x.error + kFunctionEpsilon};
}
inline Estimate erf(Estimate x) {
  return {std::erf(x.value), 1.13 * std::exp(-x.value * x.value) * x.error + kFunctionEpsilon};  // 2/√π
}

// A sum in any order. Its n roundings are each relative to a partial sum, and add up like a random walk, so
// the bound is √n·ε·Σ|term| (Higham and Mary, 2019), with a few ε more for short sums.
class Sum {
 public:
  void add(Estimate term) {
    value_ += term.value;
    inherited_ += term.error;
    magnitude_ += std::abs(term.value);
    ++count_;
  }
  Estimate total() const {
    return {value_, inherited_ + (2 + std::sqrt(static_cast<double>(count_))) * kEpsilon * magnitude_};
  }

 private:
  double value_ = 0;
  double inherited_ = 0;
  double magnitude_ = 0;
  int64_t count_ = 0;
};

// `first`, if there is one, and then term(i) for each i of the range.
Estimate sum_over(Range range, const auto& term, std::optional<Estimate> first = {}) {
  Sum sum;
  if (first) sum.add(*first);
  for (int64_t i = range.begin; i < range.end; ++i) sum.add(term(i));
  return sum.total();
}

}  // namespace weft::check
