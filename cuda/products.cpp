#include "cuda/products.hpp"

#include "cuda/cublas.hpp"
#include "cuda/gemm_table.hpp"
#include "cuda/kernels/launchers.hpp"

namespace weft::cuda {

Products::Products(Gemm choice) : choice_(choice) {}
Products::~Products() = default;

void Products::matmul(const Queue& queue, const Matmul& call) {
  if (call.c.size() == 0) return;
  const bool hand_written =
      choice_ == Gemm::weft ||
      (choice_ == Gemm::automatic && hand_written_wins(measured_gemm_wins(), queue.architecture, call));
  if (!hand_written) {
    if (!cublas_) cublas_ = std::make_unique<Cublas>();
    if (cublas_->try_matmul(queue, call)) return;
  }
  cuda::matmul(queue, call);
}

void Products::matmul_group(const Queue& queue, std::span<const Matmul> calls) {
  if (choice_ != Gemm::cublas) return cuda::matmul_group(queue, calls);
  for (const Matmul& call : calls) matmul(queue, call);
}

}  // namespace weft::cuda
