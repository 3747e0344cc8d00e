#include "model/attention/rope.hpp"

#include <cmath>

namespace weft::model {

Tensor rope_table(Device& device, const RopeConfig& rope, int64_t positions, bool fills) {
  const bool is_long = !rope.long_frequencies.empty() && positions > rope.short_positions;
  const std::vector<float>& frequencies = is_long ? rope.long_frequencies : rope.inverse_frequencies;
  const auto pairs = std::ssize(frequencies);
  Tensor on_device = device.allocate(DType::fp32, positions, 2 * pairs, Purpose::workspace);
  if (!fills) return on_device;
  std::vector<float> table(positions * 2 * pairs);
  for (int64_t position = 0; position < positions; ++position) {
    float* row = &table[position * 2 * pairs];
    for (int64_t i = 0; i < pairs; ++i) {
      // Rounded to fp32 as in `transformers`: models were trained with these very angles.
      const float angle = static_cast<float>(position) * frequencies[i];
      row[i] = std::cos(angle) * rope.magnitude;
      row[pairs + i] = std::sin(angle) * rope.magnitude;
    }
  }
  device.upload(table.data(), on_device);
  return on_device;
}

}  // namespace weft::model
