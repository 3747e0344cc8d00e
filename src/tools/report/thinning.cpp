#include "tools/report/thinning.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>

namespace weft::tools {

Spread Spread::of(int64_t step, double value) {
  if (!std::isfinite(value)) return {.first_step = step, .last_step = step, .missing = 1};
  return {.first_step = step,
          .last_step = step,
          .finite = 1,
          .sum = value,
          .low = value,
          .high = value,
          .low_step = step,
          .high_step = step};
}

void Spread::absorb(const Spread& later) {
  last_step = later.last_step;
  finite += later.finite;
  missing += later.missing;
  sum += later.sum;
  if (later.low < low) {
    low = later.low;
    low_step = later.low_step;
  }
  if (later.high > high) {
    high = later.high;
    high_step = later.high_step;
  }
}

void Shares::absorb(const Shares& later) {
  last_step = later.last_step;
  rows += later.rows;
  if (sums.size() < later.sums.size()) sums.resize(later.sums.size());
  for (size_t i = 0; i < later.sums.size(); ++i) sums[i] += later.sums[i];
}

Json curve_json(const Curve& curve) {
  Json points = Json::array();
  for (const Spread& bucket : curve.buckets()) {
    Json point = Json::array().push(bucket.first_step);
    point.push(bucket.finite > 0 ? with_digits(bucket.sum / static_cast<double>(bucket.finite)) : Json());
    if (bucket.finite + bucket.missing > 1) {
      point.push(bucket.last_step).push(with_digits(bucket.low)).push(bucket.low_step);
      point.push(with_digits(bucket.high)).push(bucket.high_step).push(bucket.missing);
    }
    points.push(point);
  }
  return points;
}

Json expert_load_json(const ExpertLoad& load) {
  Json columns = Json::array();
  for (const Shares& bucket : load.buckets()) {
    Json means = Json::array();
    for (const double sum : bucket.sums) means.push(with_digits(sum / static_cast<double>(bucket.rows), 3));
    columns.push(Json::array().push(bucket.first_step).push(bucket.last_step).push(means));
  }
  return columns;
}

Json with_digits(double value, int digits) {
  if (!std::isfinite(value)) return {};
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

}  // namespace weft::tools
