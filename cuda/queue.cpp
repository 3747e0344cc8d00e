#include "cuda/queue.hpp"

#include "base/error.hpp"

namespace weft::cuda {

void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) fail("CUDA failed in {}: {}", what, cudaGetErrorString(status));
}

}  // namespace weft::cuda
