// Dense GEMMs in true fp32.
#include "cuda/kernels/sm80/gemm_fp32_block.cuh"

namespace weft::cuda::sm80 {
namespace {

__global__ void __launch_bounds__(Fp32BlockGemm::kThreads, 1)
    gemm_fp32_kernel(const GemmArguments<float> product) {
  Fp32BlockGemm::run(product.a, product.transpose_a, product.b, product.transpose_b, product.share(),
                     [&](int64_t row, int64_t col, const Run& sums) { product.store(row, col, sums); });
}

}  // namespace

void launch_gemm(const Queue& queue, const GemmArguments<float>& product) {
  launch(queue, gemm_fp32_kernel, {product.blocks(), Fp32BlockGemm::kThreads}, product);
}

}  // namespace weft::cuda::sm80
