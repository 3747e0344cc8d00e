// Memory for FP8 matrices, and FP8 GEMMs for a device that has no kernel for them.
#pragma once

#include "core/device.hpp"

namespace weft::inline core {

// Gives a `Quantize` that has its x, and its blocks or offsets, the outputs that are asked for.
Quantize with_outputs(Device& device, Quantize call, bool plain, bool transposed,
                      Purpose purpose = Purpose::activations);

// Widens the operands to bf16, which changes no value, and multiplies those.
void emulate_scaled_matmul(Device& device, const ScaledMatmul& call);
int64_t emulation_bytes(const ScaledMatmul& call);

}  // namespace weft::inline core
