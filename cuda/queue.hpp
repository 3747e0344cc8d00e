// Where kernels are launched, and the check that follows every CUDA call.
#pragma once

#include <cuda_runtime_api.h>

#include "core/device.hpp"

namespace weft::cuda {

// Throws, naming `what`, unless the call succeeded.
void check(cudaError_t status, const char* what);

struct Queue {
  Device& device;  // For workspace, which may be dropped as soon as its kernels are launched.
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  int architecture = 0;  // 80 for sm_80.
};

}  // namespace weft::cuda
