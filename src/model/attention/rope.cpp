#include "model/attention/rope.hpp"

#include <cmath>

namespace weft::model {

std::vector<float> rope_table(const RopeConfig& rope, int64_t positions) {
  const auto pairs = std::ssize(rope.inverse_frequencies);
  std::vector<float> table(positions * 2 * pairs);
  for (int64_t position = 0; position < positions; ++position) {
    float* row = &table[position * 2 * pairs];
    for (int64_t i = 0; i < pairs; ++i) {
      // Rounded to fp32 as in `transformers`: models were trained with these very angles.
      const float angle = static_cast<float>(position) * rope.inverse_frequencies[i];
      row[i] = std::cos(angle) * rope.magnitude;
      row[pairs + i] = std::sin(angle) * rope.magnitude;
    }
  }
  return table;
}

}  // namespace weft::model
