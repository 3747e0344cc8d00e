#include "optim/loss_scaler.hpp"

#include <algorithm>

namespace weft::optim {

void LossScaler::record(const LossScaleConfig& rules, bool overflowed) {
  if (overflowed) {
    good = 0;
    if (++bad >= rules.hysteresis) scale = std::max(scale * rules.backoff, rules.min);
  } else if (++good >= rules.interval) {
    good = bad = 0;
    scale = std::min(scale * rules.growth, rules.max);
  }
}

}  // namespace weft::optim
