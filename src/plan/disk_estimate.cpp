#include "plan/disk_estimate.hpp"

#include <algorithm>
#include <cmath>

#include "plan/stage_sizes.hpp"

namespace weft::plan {

DiskEstimate estimate_disk(model::LayerTraces& traces, const Plan& plan, int64_t steps) {
  constexpr int64_t kLongRun = 1'000'000;
  const model::LayerSize size = stage_sizes(traces, {.store = {.muon = plan.layout.store.muon}}).front();
  const auto bytes = static_cast<int64_t>(size_of(DType::fp32) * (3 * size.trained() - size.with_muon));
  const auto frozen = static_cast<int64_t>(size_of(DType::fp32) * size.frozen);

  const options::Options::Checkpoint& rules = plan.options.checkpoint;
  if (!rules.enabled) return {bytes, 0};
  if (steps == 0) steps = kLongRun;
  const double steps_between = rules.every > 0
                                   ? static_cast<double>(rules.every)
                                   : std::ceil(60 * rules.every_minutes / plan.time.seconds.total());
  const auto saves = static_cast<int64_t>(std::ceil(static_cast<double>(steps) / steps_between));
  const int64_t span = rules.keep_every < 0 ? steps / 10 : rules.keep_every;
  return {
      bytes,
      std::min(saves, rules.keep + 1 + (rules.keep_best ? 1 : 0) + (span > 0 ? ceil_div(steps, span) : 0)),
      frozen};
}

}  // namespace weft::plan
