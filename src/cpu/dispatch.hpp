// Kernels are compiled once for each instruction set: Highway includes each kernel file again and again, in
// the namespace HWY_NAMESPACE. There each op has a function of its name, which cpu_device.cpp declares and
// calls. This header comes before Highway's.
#pragma once

// Every further target costs build time, and adds nothing that these kernels use. Scalable vectors (SVE, RVV)
// cannot be kept in arrays, as the register tiles are.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | WEFT_NEON_TARGETS | HWY_EMU128 | HWY_SCALAR))
#define WEFT_NEON_TARGETS (HWY_NEON | HWY_NEON << 1)  // Since Highway 1.0.4 the next bit is NEON without AES.

#include "core/ops/ops.hpp"
#include "cpu/workers.hpp"
