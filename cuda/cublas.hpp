// GEMMs by cuBLASLt, summed in a fixed order and never in TF32.
#pragma once

#include <memory>

#include "cuda/queue.hpp"

namespace weft::cuda {

// Its first GEMM loads the library, for the current GPU. It takes no activation.
class Cublas {
 public:
  explicit Cublas(int architecture);
  ~Cublas();
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;

  // The library is given only aligned matrices whose rows are multiples of 16 bytes long: on others it falls
  // back to kernels that are up to eight times slower.
  static bool supports(const Matmul& call);
  // Ragged ends, and whatever the library has no algorithm for, go to weft's own kernels.
  void gemm(const Queue& queue, const Matmul& call);

  // It has a scale for each row only on Hopper, and since CUDA 12.9.
  bool supports(const ScaledMatmul& call);
  void scaled_gemm(const Queue& queue, const ScaledMatmul& call);

 private:
  class Library;
  Library& library();

  int architecture_;
  std::unique_ptr<Library> library_;
};

}  // namespace weft::cuda
