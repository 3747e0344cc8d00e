// The number format of an exact run's gradients. Each term, which is one layer's gradient for one
// micro-batch, is rounded to a 64-bit integer, and from there on no sum depends on its order. The format
// follows the largest term of the step before, which is the same on every layout.
#pragma once

#include "parallel/metrics.hpp"

namespace weft::parallel {

class FixedPoint {
 public:
  struct Outcome {
    bool fits = true;  // Otherwise terms overflowed, or kept too few bits, and the step must be made again.
    int next_range = 0;
    uint64_t checksum = 0;  // The sum of all elements, modulo 2^64.
  };

  explicit FixedPoint(Device& device) : device_(device) {}

  static Metrics::Fields metrics();

  // For a step in which an element gets at most `terms` terms, each below 2^range.
  void begin_step(int range, int64_t terms);
  // terms: fp32, or i64. All are [1, n].
  void add(const Tensor& terms, const Tensor& sums, bool overwrites);
  // Into fp32. Over all ranks, each element `counts` once.
  void read(const Tensor& sums, const Tensor& gradient, bool counts);
  // Before and after the exact `metrics` are summed. They then have the "gradient_squares", which are NaN
  // unless the terms fit and are finite.
  void report(Metrics& metrics);
  void conclude(Metrics& metrics);

  const Outcome& outcome() const { return outcome_; }

 private:
  Device& device_;
  int range_ = 0, unit_ = 0;
  Tensor largest_, totals_;
  Outcome outcome_;
};

}  // namespace weft::parallel
