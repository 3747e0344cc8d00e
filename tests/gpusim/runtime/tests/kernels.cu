// The least kernels that let the runtime's checks be tested.
#include "harness.hpp"

namespace weft::gpusim {

__global__ void add_one(float* values) { values[threadIdx.x] += 1; }

__global__ void __launch_bounds__(256) idle() {}

void launch_add_one(float* values, int count, cudaStream_t stream) {
  add_one<<<1, count, 0, stream>>>(values);
}

void launch_idle(dim3 grid, dim3 block, size_t shared_bytes) { idle<<<grid, block, shared_bytes>>>(); }

void allow_idle_shared_bytes(int bytes) {
  cudaFuncSetAttribute(idle, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

}  // namespace weft::gpusim
