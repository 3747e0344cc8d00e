// Many GEMMs in one launch, as the experts of a layer need. The blocks are numbered through the tiles of
// one GEMM after another. No sum is split, so a GEMM's bits do not depend on what it is grouped with.
#include <span>
#include <vector>

#include "cuda/kernels/sm80/gemm_block.cuh"
#include "cuda/kernels/sm80/gemm_fp32_block.cuh"

namespace weft::cuda::sm80 {
namespace {

// A View without its shape, so that more GEMMs fit in a launch.
struct Rows {
  void* data = nullptr;
  int64_t stride = 0;

  template <class T>
  WEFT_DEVICE View<T> view(int64_t rows, int64_t cols) const {
    View<T> result;
    result.data = static_cast<T*>(data);
    result.rows = rows;
    result.cols = cols;
    result.stride = stride;
    return result;
  }
};

struct Member {
  Rows a, b, c, addend;
  int64_t m, n, k;
  uint32_t first_block;

  template <class T>
  WEFT_DEVICE View<T> view_a(bool transposed) const {
    return a.view<T>(transposed ? k : m, transposed ? m : k);
  }
  template <class T>
  WEFT_DEVICE View<T> view_b(bool transposed) const {
    return b.view<T>(transposed ? n : k, transposed ? k : n);
  }
  WEFT_DEVICE BlockShare share() const {
    return place_tile(blockIdx.x - first_block, static_cast<uint32_t>(ceil_div(m, kGemmTile)),
                      static_cast<uint32_t>(ceil_div(n, kGemmTile)), {0, k});
  }
  template <class C>
  WEFT_DEVICE void store(int64_t row, int64_t col, Run sums) const {
    if (row >= m || col >= n) return;
    if (addend.data != nullptr) add_run(sums, addend.view<C>(m, n).load(row, col));
    c.view<C>(m, n).store(row, col, sums);
  }
};

// The GEMMs of one launch. They travel as its argument, which needs no upload and no buffer.
struct Batch {
  static constexpr int kCapacity = 42;
  Member members[kCapacity];
  int count;
  bool transpose_a, transpose_b;
  bool wide;  // c is fp32.

  WEFT_DEVICE int member_of_block() const {
    int low = 0, high = count;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (members[middle].first_block <= blockIdx.x ? low : high) = middle;
    }
    return low;
  }
};
static_assert(sizeof(Batch) <= 4096, "CUDA 12.0 allows no larger argument");

// The part of an operand that a tile needs, from `first` along m or n.
template <bool DepthAcross, class T>
WEFT_DEVICE View<T> panel(View<T> view, int64_t first) {
  view.data = DepthAcross ? &view(first, 0) : &view(0, first);
  int64_t& outer = DepthAcross ? view.rows : view.cols;
  outer = static_cast<uint32_t>(min(outer - first, int64_t{kGemmTile}));
  return view;
}

template <class T, bool TransposeA, bool TransposeB>
__global__ void __launch_bounds__(BlockGemm<T, TransposeA, TransposeB>::kThreads,
                                  kGemmBlocksPerMultiprocessor) gemm_group_kernel(const Batch batch) {
  const Member& member = batch.members[batch.member_of_block()];
  const BlockShare share = member.share();
  // With panels the sum need not hold the tile's place in registers, of which sm_90 has none to spare.
  BlockGemm<T, TransposeA, TransposeB>::run(
      panel<!TransposeA>(member.view_a<T>(TransposeA), share.row),
      panel<TransposeB>(member.view_b<T>(TransposeB), share.col), {0, 0, share.depth},
      [&](int64_t row, int64_t col, const Run& sums) {
        row += share.row;
        col += share.col;
        batch.wide ? member.store<float>(row, col, sums) : member.store<T>(row, col, sums);
      });
}

__global__ void __launch_bounds__(Fp32BlockGemm::kThreads, 1) gemm_group_fp32_kernel(const Batch batch) {
  const Member& member = batch.members[batch.member_of_block()];
  Fp32BlockGemm::run(member.view_a<float>(batch.transpose_a), batch.transpose_a,
                     member.view_b<float>(batch.transpose_b), batch.transpose_b, member.share(),
                     [&](int64_t row, int64_t col, const Run& sums) { member.store<float>(row, col, sums); });
}

template <class T, bool TransposeA, bool TransposeB>
void launch_batch(const Queue& queue, const Batch& batch, uint32_t blocks) {
  using Block = BlockGemm<T, TransposeA, TransposeB>;
  launch(queue, gemm_group_kernel<T, TransposeA, TransposeB>, {blocks, Block::kThreads, Block::kSharedBytes},
         batch);
}

template <class T>
void launch_batch(const Queue& queue, const Batch& batch, uint32_t blocks) {
  if constexpr (std::is_same_v<T, float>) {
    launch(queue, gemm_group_fp32_kernel, {blocks, Fp32BlockGemm::kThreads}, batch);
  } else if (batch.transpose_a) {
    launch_batch<T, true, false>(queue, batch, blocks);
  } else if (batch.transpose_b) {
    launch_batch<T, false, true>(queue, batch, blocks);
  } else {
    launch_batch<T, false, false>(queue, batch, blocks);
  }
}

// Launches as many of the first calls as a batch holds, and returns the others.
std::span<const Matmul> multiply_batch(const Queue& queue, std::span<const Matmul> calls) {
  const Matmul& first = calls.front();
  Batch batch{.transpose_a = first.transpose_a,
              .transpose_b = first.transpose_b,
              .wide = first.c.dtype == DType::fp32};
  std::vector<Tensor> operands;  // Aligned copies must live until the launch.
  const auto rows_of = [](const Tensor& x) { return Rows{x.data, x.stride}; };
  uint32_t blocks = 0;
  for (; !calls.empty() && batch.count < Batch::kCapacity; calls = calls.subspan(1)) {
    const Matmul& call = calls.front();
    if (call.c.size() == 0) continue;
    const Rows a = rows_of(operands.emplace_back(as_operand(queue, call.a)));
    const Rows b = rows_of(operands.emplace_back(as_operand(queue, call.b)));
    const int64_t m = call.c.rows, n = call.c.cols;
    batch.members[batch.count++] = {a, b, rows_of(call.c), rows_of(call.addend), m, n, call.depth(), blocks};
    blocks += static_cast<uint32_t>(ceil_div(m, kGemmTile) * ceil_div(n, kGemmTile));
  }
  if (blocks > 0) with_type(first.a.dtype, [&]<class T>(T) { launch_batch<T>(queue, batch, blocks); });
  return calls;
}

}  // namespace

void grouped_gemm(const Queue& queue, const GroupedMatmul& call) {
  const std::vector<Matmul> all = call.of_busy_experts();
  std::span<const Matmul> calls = all;
  while (!calls.empty()) calls = multiply_batch(queue, calls);
}

}  // namespace weft::cuda::sm80
