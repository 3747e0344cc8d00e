// One block's tile of a GEMM on the tensor cores: 128 × 128 sums, a 64 × 64 quarter for each of four
// warps. Operands come 32 deep through a ring of four stages in shared memory, and from there 16 deep through
// two sets of fragments, so that both journeys overlap the arithmetic.
#pragma once

#include "cuda/kernels/sm80/gemm.cuh"
#include "cuda/kernels/sm80/tile.cuh"

namespace weft::cuda::sm80 {

template <class T, bool TransposeA, bool TransposeB>
class BlockGemm {
  static constexpr int kWarpTile = kGemmTile / 2;
  static constexpr int kStep = 2 * kFragment;
  static constexpr int kStages = 4;
  static constexpr int kAhead = kStages - 1;  // Steps on their way.
  using DepthAcross = SharedTile<T, kGemmTile, kStep>;
  using DepthDown = SharedTile<T, kStep, kGemmTile>;
  using TileA = std::conditional_t<TransposeA, DepthDown, DepthAcross>;
  using TileB = std::conditional_t<TransposeB, DepthAcross, DepthDown>;
  using Sums = Accumulator<kWarpTile, kWarpTile>;
  static constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;

 public:
  static constexpr int kThreads = 4 * kWarpSize;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  static_assert(kSharedBytes <= 99 * 1024, "sm_89 allows no more");
  static_assert(kSharedBytes >= 4 * Sums::kStagingBytes);

  // Calls store(row, col, Run) for each run of the tile, beyond the edges of c too. The rows of a and b are
  // aligned, and `share.depth` starts on a whole step and ends on one or with the operands. A block needs a
  // barrier before it starts another tile.
  template <class Store>
  static WEFT_DEVICE void run(View<T> a, View<T> b, const BlockShare& share, const Store& store) {
    a.aligned = b.aligned = true;  // Lets the compiler drop the other path.
    Sums sums;
    if (!share.depth.empty()) accumulate(sums, a, b, share);
    sums.for_each_run(shared_memory(), [&](int row, int col, const Run& run) {
      store(share.row + warp_row() + row, share.col + warp_col() + col, run);
    });
  }

 private:
  struct Fragments {
    FragmentA<T> a[kWarpTile / kFragment];
    FragmentB<T> b[kWarpTile / kFragment];
  };

  static WEFT_DEVICE int warp_row() { return warp_index() / 2 * kWarpTile; }
  static WEFT_DEVICE int warp_col() { return warp_index() % 2 * kWarpTile; }
  static WEFT_DEVICE TileA tile_a(uint32_t step) {
    return TileA(shared_memory() + step % kStages * kStageBytes);
  }
  static WEFT_DEVICE TileB tile_b(uint32_t step) {
    return TileB(shared_memory() + step % kStages * kStageBytes + TileA::kBytes);
  }

  static WEFT_DEVICE Fragments load_fragments(uint32_t step, int k) {
    Fragments fragments;
#pragma unroll
    for (int i = 0; i < kWarpTile / kFragment; ++i) {
      fragments.a[i] = load_a<TransposeA>(tile_a(step), warp_row() + i * kFragment, k);
      fragments.b[i] = load_b<TransposeB>(tile_b(step), k, warp_col() + i * kFragment);
    }
    return fragments;
  }

  static WEFT_DEVICE void multiply(Sums& sums, const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < kWarpTile / kFragment; ++i) {
#pragma unroll
      for (int j = 0; j < kWarpTile / kFragment; ++j) {
        mma(sums, i * kFragment, j * kFragment, fragments.a[i], fragments.b[j]);
      }
    }
  }

  // Starts to load the tile at (outer, k), where outer is m or n. If it is known to lie inside the operand, a
  // view of just the tile lets the compiler drop the tests for edges.
  template <bool Inside, class Tile>
  static WEFT_DEVICE void fetch(Tile tile, View<T> view, int64_t outer, int64_t k) {
    constexpr bool kAcross = std::is_same_v<Tile, DepthAcross>;
    const int64_t row = kAcross ? outer : k, col = kAcross ? k : outer;
    if constexpr (Inside) {
      view.data = &view(row, col);
      view.rows = kAcross ? kGemmTile : kStep;
      view.cols = kAcross ? kStep : kGemmTile;
    }
    load_async<kThreads>(tile, view, Inside ? 0 : row, Inside ? 0 : col);
  }

  // Ends on a barrier after the last read of shared memory, which is then free.
  static WEFT_DEVICE void accumulate(Sums& sums, const View<T>& a, const View<T>& b,
                                     const BlockShare& share) {
    const auto steps = static_cast<uint32_t>(ceil_div(share.depth.size(), kStep));
    const bool inside = share.row + kGemmTile <= (TransposeA ? a.cols : a.rows) &&
                        share.col + kGemmTile <= (TransposeB ? b.rows : b.cols);
    const auto steps_inside = static_cast<uint32_t>(inside ? share.depth.size() / kStep : 0);

    const auto fetch_step = [&]<bool Inside>(uint32_t step, std::bool_constant<Inside>) {
      if (Inside || step < steps) {
        const int64_t k = share.depth.begin + int64_t{step} * kStep;
        fetch<Inside>(tile_a(step), a, share.row, k);
        fetch<Inside>(tile_b(step), b, share.col, k);
      }
      commit_loads();
    };
#pragma unroll 1
    for (uint32_t step = 0; step < kAhead; ++step) fetch_step(step, std::false_type{});
    await_loads<kAhead - 1>();

    Fragments front = load_fragments(0, 0);
    const auto take_step = [&](uint32_t step, auto fetches_inside) {
      const Fragments back = load_fragments(step, kFragment);
      // This refills the stage of the step before, which every warp had read by that step's barrier.
      fetch_step(step + kAhead, fetches_inside);
      multiply(sums, front);
      await_loads<kAhead - 1>();
      if (fetches_inside || step + 1 < steps) front = load_fragments(step + 1, 0);
      multiply(sums, back);
    };
    // The first loop has no branch, so its address arithmetic can hide between the multiplications.
    uint32_t step = 0;
#pragma unroll 1
    for (; step + kAhead < steps_inside; ++step) take_step(step, std::true_type{});
#pragma unroll 1
    for (; step < steps; ++step) take_step(step, std::false_type{});
  }
};

}  // namespace weft::cuda::sm80
