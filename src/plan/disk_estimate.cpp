#include "plan/disk_estimate.hpp"

#include <algorithm>
#include <cmath>

#include "plan/layer_sizes.hpp"

namespace weft::plan {

DiskEstimate estimate_disk(const model::DecoderConfig& model, const Plan& plan, int64_t steps) {
  constexpr double kBytesPerParameter = 12;  // The weight and both moments, in fp32.
  constexpr int64_t kLongRun = 1'000'000;
  engine::Layout alone;
  alone.decoder.stage_layers = {model.layers()};
  const ParameterCount count = count_parameters(model, alone).front();
  const auto positions =
      static_cast<double>(model.learned_positions() ? model.max_positions * model.hidden_size : 0);
  const auto bytes = static_cast<int64_t>(kBytesPerParameter * (count.dense + count.experts + positions));

  const options::Options::Checkpoint& rules = plan.options.checkpoint;
  if (!rules.enabled) return {bytes, 0};
  if (steps == 0) steps = kLongRun;
  const double steps_between = rules.every > 0
                                   ? static_cast<double>(rules.every)
                                   : std::ceil(60 * rules.every_minutes / plan.time.seconds.total());
  const auto saves = static_cast<int64_t>(std::ceil(static_cast<double>(steps) / steps_between));
  const int64_t span = rules.keep_every < 0 ? steps / 10 : rules.keep_every;
  return {bytes, std::min(saves, rules.keep + 1 + (span > 0 ? ceil_div(steps, span) : 0))};
}

}  // namespace weft::plan
