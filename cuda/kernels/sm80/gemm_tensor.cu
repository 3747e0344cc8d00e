// Dense GEMMs in bf16 and fp16, on the tensor cores.
#include "cuda/kernels/sm80/gemm_block.cuh"

namespace weft::cuda::sm80 {
namespace {

template <class T, bool TransposeA, bool TransposeB>
__global__ void __launch_bounds__(BlockGemm<T, TransposeA, TransposeB>::kThreads,
                                  kGemmBlocksPerMultiprocessor)
    gemm_tensor_kernel(const GemmArguments<T> product) {
  BlockGemm<T, TransposeA, TransposeB>::run(
      product.a, product.b, product.share(),
      [&](int64_t row, int64_t col, const Run& sums) { product.store(row, col, sums); });
}

template <class T, bool TransposeA, bool TransposeB>
void multiply(const Queue& queue, const GemmArguments<T>& product) {
  using Block = BlockGemm<T, TransposeA, TransposeB>;
  launch(queue, gemm_tensor_kernel<T, TransposeA, TransposeB>,
         {product.blocks(), Block::kThreads, Block::kSharedBytes}, product);
}

template <class T>
void multiply(const Queue& queue, const GemmArguments<T>& product) {
  if (product.transpose_a) {
    return product.transpose_b ? multiply<T, true, true>(queue, product)
                               : multiply<T, true, false>(queue, product);
  }
  return product.transpose_b ? multiply<T, false, true>(queue, product)
                             : multiply<T, false, false>(queue, product);
}

}  // namespace

void launch_gemm(const Queue& queue, const GemmArguments<bf16>& product) { multiply(queue, product); }
void launch_gemm(const Queue& queue, const GemmArguments<fp16>& product) { multiply(queue, product); }

}  // namespace weft::cuda::sm80
