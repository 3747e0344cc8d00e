// Hands each matrix product to the hand-written kernels or to cuBLASLt, as `train.gemm` asks.
#pragma once

#include <memory>
#include <span>

#include "cuda/gpu.hpp"
#include "cuda/queue.hpp"

namespace weft::cuda {

class Cublas;

class Products {
 public:
  explicit Products(Gemm choice);
  Products(const Products&) = delete;
  Products& operator=(const Products&) = delete;
  ~Products();

  void matmul(const Queue& queue, const Matmul& call);
  void matmul_group(const Queue& queue, std::span<const Matmul> calls);

 private:
  Gemm choice_;
  std::unique_ptr<Cublas> cublas_;  // Loaded by the first product that needs it.
};

}  // namespace weft::cuda
