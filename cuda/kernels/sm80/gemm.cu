// The hand-written GEMM: prepares the operands, launches the kernel for their type, and joins the parts of
// a split sum.
#include "cuda/kernels/common/quad.cuh"
#include "cuda/kernels/sm80/gemm.cuh"

namespace weft::cuda::sm80 {
namespace {

constexpr int kJoinThreads = 256;

// sums: [parts·m, n]. They are added in order, so the bits do not depend on which block finished first.
// Two neighbouring threads sum the halves of a run, and the first of them stores it.
template <class T>
__global__ void __launch_bounds__(kJoinThreads)
    gemm_join_kernel(const View<float> sums, int64_t m, const Epilogue<T> epilogue) {
  const int64_t runs = ceil_div(sums.cols, kRun);
  const int64_t index = int64_t{blockIdx.x} * kJoinThreads + threadIdx.x;
  const int64_t row = index / 2 / runs, col = index % (2 * runs) * kQuad;
  float4 own{};
  for (int64_t part_row = row; row < m && part_row < sums.rows; part_row += m) {
    const float4 part = load_quad(sums, part_row, col, sums.cols - col);
    own = {own.x + part.x, own.y + part.y, own.z + part.z, own.w + part.w};
  }
  const auto other = [](float sum) { return __shfl_xor_sync(kAllLanes, sum, 1); };
  const Run total = as_run(own, {other(own.x), other(own.y), other(own.z), other(own.w)});
  if (row < m && index % 2 == 0) epilogue.store(row, col, total);
}

Tensor aligned_workspace(const Queue& queue, DType dtype, int64_t rows, int64_t cols) {
  return queue.device.allocate(dtype, rows, round_up(cols, kRun), Purpose::workspace).slice_cols({0, cols});
}

template <class T>
void multiply(const Queue& queue, const Matmul& call) {
  const int64_t m = call.c.rows, n = call.c.cols, k = call.depth();
  const GemmGrid grid = plan_gemm(m, n, k, queue.multiprocessors);
  const Tensor a = as_operand(queue, call.a);
  const Tensor b = as_operand(queue, call.b);
  GemmArguments<T> product{View<T>(a), View<T>(b),       m, n, k, call.transpose_a, call.transpose_b,
                           grid,       Epilogue<T>(call)};
  if (grid.parts == 1) return launch_gemm(queue, product);

  const Tensor sums = aligned_workspace(queue, DType::fp32, grid.parts * m, n);
  product.epilogue = Epilogue<T>(Matmul{.c = sums});
  launch_gemm(queue, product);
  const auto blocks = static_cast<unsigned>(ceil_div(2 * m * ceil_div(n, kRun), kJoinThreads));
  launch(queue, gemm_join_kernel<T>, {blocks, kJoinThreads}, sums, m, call);
}

}  // namespace

// The tensor cores are fed 16 bytes at a time. A GEMM reads each operand many times over, so one copy into
// aligned rows costs far less than narrow loads would.
Tensor as_operand(const Queue& queue, const Tensor& x) {
  if (x.dtype == DType::fp32 || x.size() == 0 || View<bf16>(x).aligned) return x;
  Tensor aligned = aligned_workspace(queue, x.dtype, x.rows, x.cols);
  queue.device.copy(x, aligned);
  return aligned;
}

void gemm(const Queue& queue, const Matmul& call) {
  if (call.c.size() == 0) return;
  with_type(call.a.dtype, [&](auto element) { multiply<decltype(element)>(queue, call); });
}

}  // namespace weft::cuda::sm80
