// GEMMs by cuBLASLt, summed in true fp32 and in a fixed order.
#pragma once

#include <functional>

#include "cuda/queue.hpp"

namespace weft::cuda {

// Of calls without an activation. The library is given only aligned matrices whose rows are multiples of 16
// bytes long: on others it falls back to kernels that are up to eight times slower.
bool cublas_supports(const Matmul& call);

// Its first call loads the library, for the current GPU. Ragged ends, and whatever the library has no
// algorithm for, go to weft's own kernels.
std::function<void(const Queue&, const Matmul&)> make_cublas_gemm();

}  // namespace weft::cuda
