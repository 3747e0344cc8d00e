// Dynamic loss scaling, which keeps fp16 gradients between underflow and overflow.
#pragma once

#include <cstdint>

#include "optim/config.hpp"

namespace weft::optim {

struct LossScaler {
  double scale = 1;
  int64_t good = 0;  // Attempts since the last overflow or growth.
  int64_t bad = 0;   // Overflows since the last growth.

  // After each attempt at a step.
  void record(const LossScaleConfig& rules, bool overflowed);
};

}  // namespace weft::optim
