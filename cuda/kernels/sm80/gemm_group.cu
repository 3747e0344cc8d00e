// The GEMMs of a layer's experts in one launch. Each block finds its expert and its tile from the offsets on
// the device. No sum is split, so a GEMM's bits do not depend on what it is grouped with.
#include "cuda/kernels/common/expert_tiles.cuh"
#include "cuda/kernels/sm80/gemm_block.cuh"
#include "cuda/kernels/sm80/gemm_fp32_block.cuh"

namespace weft::cuda::sm80 {
namespace {

// One block's tile, with the operands of its expert's GEMM.
template <class T>
struct Member {
  View<T> a, b;
  BlockShare share;
  int64_t first_row, m;  // Of the expert's part of c.
};

template <class T>
WEFT_DEVICE View<T> rows_of(View<T> x, int64_t first, int64_t count) {
  x.data = &x(first, 0);
  x.rows = count;
  return x;
}

template <class T>
struct GroupArguments {
  View<T> a, b;
  ExpertTiles<kGemmTile> tiles;
  int n, col_tiles;
  bool transpose_a, transpose_b;
  bool idle_ones_write;
  Epilogue<T> epilogue;

  // Its m is 0 if the block has nothing to do.
  WEFT_DEVICE Member<T> find() const {
    const int row_tile = blockIdx.x / col_tiles;
    const int row_tiles_each = ceil_div(static_cast<int>(a.cols), kGemmTile);
    const int expert = transpose_a ? row_tile / row_tiles_each : tiles.expert_of(row_tile);
    const int first = tiles.offsets[expert], tokens = tiles.offsets[expert + 1] - first;
    if (transpose_a) {
      return {rows_of(a, first, tokens), rows_of(b, first, tokens),
              place_tile(blockIdx.x - expert * row_tiles_each * col_tiles, row_tiles_each, col_tiles,
                         {0, tokens}),
              expert * a.cols, tokens > 0 || idle_ones_write ? a.cols : 0};
    }
    const int row_tiles = ceil_div(tokens, kGemmTile), first_tile = tiles.first_of(expert);
    if (row_tile - first_tile >= row_tiles) return {};
    const int64_t block = transpose_b ? n : a.cols;
    return {rows_of(a, first, tokens), rows_of(b, expert * block, block),
            place_tile(blockIdx.x - first_tile * col_tiles, row_tiles, col_tiles, {0, a.cols}), first,
            tokens};
  }

  // It waits in shared memory, since the sums leave no registers for it.
  WEFT_DEVICE const Member<T>& member() const {
    __shared__ __align__(16) char bytes[sizeof(Member<T>)];
    auto& found = *reinterpret_cast<Member<T>*>(bytes);
    if (threadIdx.x == 0) found = find();
    __syncthreads();
    return found;
  }

  WEFT_DEVICE void store(const Member<T>& member, int64_t row, int64_t col, const Run& sums) const {
    if (row < member.m && col < n) epilogue.store(member.first_row + row, col, sums);
  }
};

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
                                  kGemmBlocksPerMultiprocessor)
    gemm_group_kernel(const GroupArguments<T> group) {
  const Member<T>& member = group.member();
  if (member.m == 0) return;
  // With panels the sum need not hold the tile's place in registers, of which sm_90 has none to spare.
  View<T> a = panel<!TransposeA>(member.a, member.share.row),
          b = panel<TransposeB>(member.b, member.share.col);
  a.stride = group.a.stride, b.stride = group.b.stride;  // Nor the strides, which are constants here.
  BlockGemm<T, TransposeA, TransposeB>::run(a, b, {0, 0, {0, static_cast<uint32_t>(member.share.depth.end)}},
                                            [&](int64_t row, int64_t col, const Run& sums) {
                                              group.store(member, member.share.row + row,
                                                          member.share.col + col, sums);
                                            });
}

__global__ void __launch_bounds__(Fp32BlockGemm::kThreads, 1)
    gemm_group_fp32_kernel(const GroupArguments<float> group) {
  const Member<float> member = group.member();
  if (member.m == 0) return;
  Fp32BlockGemm::run(member.a, group.transpose_a, member.b, group.transpose_b, member.share,
                     [&](int64_t row, int64_t col, const Run& sums) { group.store(member, row, col, sums); });
}

template <class T, bool TransposeA, bool TransposeB>
void launch_group(const Queue& queue, const GroupArguments<T>& group, dim3 blocks) {
  using Block = BlockGemm<T, TransposeA, TransposeB>;
  launch(queue, gemm_group_kernel<T, TransposeA, TransposeB>, {blocks, Block::kThreads, Block::kSharedBytes},
         group);
}

template <class T>
void launch_group(const Queue& queue, const GroupArguments<T>& group, dim3 blocks) {
  if constexpr (std::is_same_v<T, float>) {
    launch(queue, gemm_group_fp32_kernel, {blocks, Fp32BlockGemm::kThreads}, group);
  } else if (group.transpose_a) {
    launch_group<T, true, false>(queue, group, blocks);
  } else if (group.transpose_b) {
    launch_group<T, false, true>(queue, group, blocks);
  } else {
    launch_group<T, false, false>(queue, group, blocks);
  }
}

}  // namespace

void grouped_gemm(const Queue& queue, const GroupedMatmul& call) {
  const Matmul& all = call.all;
  if (all.c.size() == 0) return;
  const Tensor a = as_operand(queue, all.a), b = as_operand(queue, all.b);
  const int64_t col_tiles = ceil_div(all.c.cols, kGemmTile);
  const int64_t row_tiles = all.transpose_a ? call.experts() * ceil_div(a.cols, kGemmTile)
                                            : ExpertTiles<kGemmTile>::count(a.rows, call.experts());
  with_type(a.dtype, [&]<class T>(T) {
    launch_group<T>(queue,
                    {.a = View<T>(a),
                     .b = View<T>(b),
                     .tiles = {call.offsets.as<int32_t>(), static_cast<int>(call.experts())},
                     .n = static_cast<int>(all.c.cols),
                     .col_tiles = static_cast<int>(col_tiles),
                     .transpose_a = all.transpose_a,
                     .transpose_b = all.transpose_b,
                     .idle_ones_write = all.addend.data != all.c.data,
                     .epilogue = Epilogue<T>(all)},
                    dim3(row_tiles * col_tiles));
  });
}

}  // namespace weft::cuda::sm80
