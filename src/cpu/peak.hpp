// A processor's peak, from a loop of multiply-adds that never leaves the registers.
#pragma once

#include "core/dtype.hpp"

namespace weft::cpu {

struct Peak {
  double flops;  // Per second, of all threads together.
  DType dtype;   // fp32, as in the kernels, unless the precision is bf16 and the processor has a unit for it.
};

// Takes about `seconds`, of which a few thousandths are enough.
Peak measure_peak(int threads, DType dtype, double seconds);

}  // namespace weft::cpu
