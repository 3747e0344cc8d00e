// Matrix products by cuBLASLt, summed in true fp32 and in a fixed order.
#pragma once

#include <memory>

#include "cuda/queue.hpp"

namespace weft::cuda {

class Cublas {
 public:
  // Loads the library, for the current GPU.
  Cublas();
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas();

  // False, with nothing launched, if the library has no algorithm for this call.
  bool try_matmul(const Queue& queue, const Matmul& call);

 private:
  class Planner;
  std::unique_ptr<Planner> planner_;
};

}  // namespace weft::cuda
