// Dense products in bf16 and fp16, on the tensor cores.
#include "cuda/kernels/matmul_block.cuh"

namespace weft::cuda {
namespace {

template <class T, bool TransposeA, bool TransposeB>
__global__ void __launch_bounds__(BlockProduct<T, TransposeA, TransposeB>::kThreads,
                                  kProductBlocksPerMultiprocessor)
    matmul_tensor_kernel(const Product<T> product) {
  BlockProduct<T, TransposeA, TransposeB>::run(
      product.a, product.b, product.share(),
      [&](int64_t row, int64_t col, const Run& sums) { product.store(row, col, sums); });
}

template <class T, bool TransposeA, bool TransposeB>
void launch(const Queue& queue, const Product<T>& product) {
  using Block = BlockProduct<T, TransposeA, TransposeB>;
  const auto kernel = matmul_tensor_kernel<T, TransposeA, TransposeB>;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Block::kSharedBytes),
        "matmul");
  kernel<<<product.blocks(), Block::kThreads, Block::kSharedBytes, queue.stream>>>(product);
  check(cudaGetLastError(), "matmul");
}

template <class T>
void launch(const Queue& queue, const Product<T>& product) {
  if (product.transpose_a) {
    return product.transpose_b ? launch<T, true, true>(queue, product)
                               : launch<T, true, false>(queue, product);
  }
  return product.transpose_b ? launch<T, false, true>(queue, product)
                             : launch<T, false, false>(queue, product);
}

}  // namespace

void launch_product(const Queue& queue, const Product<bf16>& product) { launch(queue, product); }
void launch_product(const Queue& queue, const Product<fp16>& product) { launch(queue, product); }

}  // namespace weft::cuda
