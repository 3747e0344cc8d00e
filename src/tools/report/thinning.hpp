// A series of any length in bounded space: neighbouring rows share a bucket, which remembers their extremes.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "base/json.hpp"

namespace weft::tools {

// The values of one metric in some rows.
struct Spread {
  int64_t first_step = 0, last_step = 0;
  int64_t finite = 0, missing = 0;
  double sum = 0;
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  int64_t low_step = 0, high_step = 0;

  static Spread of(int64_t step, double value);
  void absorb(const Spread& later);
};

// Each expert's share of the tokens in some rows.
struct Shares {
  int64_t first_step = 0, last_step = 0;
  int64_t rows = 1;
  std::vector<double> sums;  // [experts]

  void absorb(const Shares& later);
};

// When `Limit` buckets are full, they are joined in pairs.
template <class Bucket, size_t Limit>
class Thinned {
 public:
  static_assert(Limit % 2 == 0);

  void add(const Bucket& row) {
    if (rows_++ % rows_per_bucket_ != 0) return buckets_.back().absorb(row);
    if (buckets_.size() == Limit) join_pairs();
    buckets_.push_back(row);
  }
  const std::vector<Bucket>& buckets() const { return buckets_; }

 private:
  void join_pairs() {
    for (size_t i = 0; i < Limit / 2; ++i) {
      buckets_[2 * i].absorb(buckets_[2 * i + 1]);
      buckets_[i] = buckets_[2 * i];
    }
    buckets_.resize(Limit / 2);
    rows_per_bucket_ *= 2;
  }

  std::vector<Bucket> buckets_;
  int64_t rows_ = 0;
  int64_t rows_per_bucket_ = 1;
};

using Curve = Thinned<Spread, 1000>;
using ExpertLoad = Thinned<Shares, 120>;

// A point is [step, value] for one row, and otherwise
// [first step, mean, last step, low, its step, high, its step, rows that were not finite].
Json curve_json(const Curve& curve);
// A column is [first step, last step, [each expert's mean share]].
Json expert_load_json(const ExpertLoad& load);

// Rounded, to keep the page small.
Json with_digits(double value, int digits = 6);

}  // namespace weft::tools
