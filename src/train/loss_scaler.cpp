#include "train/loss_scaler.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace weft {

void LossScaler::record(const Options::LossScale& rules, bool overflowed) {
  if (overflowed) {
    good = 0;
    if (++bad >= rules.hysteresis) scale = std::max(scale * rules.backoff, rules.min);
  } else if (++good >= rules.interval) {
    good = bad = 0;
    scale = std::min(scale * rules.growth, rules.max);
  }
}

void resolve_loss_scale(Options& options) {
  std::string_view given;
  for (const Option& option : option_table(options)) {
    if (option.key.starts_with("loss_scale.") && option.given()) given = option.key;
  }
  if (options.train.precision == "fp32" && !given.empty()) {
    refuse("{} is given, but in fp32 the loss is never scaled; leave it out, or use train.precision=fp16",
           given);
  }
  if (options.train.precision != "fp16" && given.empty()) return;

  Options::LossScale& rules = options.loss_scale;
  const auto fill = [](auto& value, auto fallback) {
    if (value == 0) value = fallback;
  };
  fill(rules.growth, 2.0);
  fill(rules.backoff, 0.5);
  fill(rules.interval, 1000);
  fill(rules.hysteresis, 2);
  fill(rules.min, std::min({1.0, rules.init > 0 ? rules.init : 1, rules.max > 0 ? rules.max : 1}));
  fill(rules.max, std::max({0x1p24, rules.init, rules.min}));
  fill(rules.init, std::min(std::max(0x1p16, rules.min), rules.max));
  if (rules.init < rules.min || rules.init > rules.max) {
    refuse("loss_scale.min, .init and .max are {}, {} and {}; they must rise in that order", rules.min,
           rules.init, rules.max);
  }
}

}  // namespace weft
