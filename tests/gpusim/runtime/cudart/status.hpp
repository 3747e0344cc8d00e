// The errors that a correct program can meet, and that are therefore returned rather than faults.
#pragma once

#include <driver_types.h>

namespace weft::gpusim {

// Keeps `error` for cudaGetLastError, and returns it.
cudaError_t report(cudaError_t error);

}  // namespace weft::gpusim
