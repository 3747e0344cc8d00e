// One block's tile of a product in true fp32, by fused multiply-adds. Each thread keeps 8 × 8 sums in
// registers, and fetches its share of the next step's operands while it works on this step's.
#pragma once

#include "cuda/kernels/matmul.cuh"

namespace weft::cuda {

class Fp32BlockProduct {
  static constexpr int kRuns = kProductTile / kRun;  // Along a side of the tile.

 public:
  // Two blocks to a multiprocessor would leave each thread 128 registers, which is too few on sm_90.
  static constexpr int kThreads = kRuns * kRuns;

  // Calls store(row, col, Run) for each run of the tile, beyond the edges of c too.
  template <class Store>
  static __device__ __forceinline__ void run(const View<float>& view_a, bool transpose_a,
                                             const View<float>& view_b, bool transpose_b,
                                             const BlockShare& share, const Store& store) {
    __shared__ Slab slabs_a[2], slabs_b[2];
    const Carrier a{view_a, !transpose_a, share.row};
    const Carrier b{view_b, transpose_b, share.col};
    const int run_a = threadIdx.x / kRuns, run_b = threadIdx.x % kRuns;
    const bool inside = share.row + run_a * kRun < (transpose_a ? view_a.cols : view_a.rows);

    Run sums[kRun] = {};
    Run next_a = a.fetch(share.depth.begin), next_b = b.fetch(share.depth.begin);
    const auto steps = static_cast<uint32_t>(ceil_div(share.depth.size(), kStep));
    for (uint32_t step = 0; step < steps; ++step) {
      const uint32_t side = step % 2;
      // Every thread had finished with this side by the last step's barrier.
      a.put(slabs_a[side], next_a);
      b.put(slabs_b[side], next_b);
      __syncthreads();
      if (step + 1 < steps) {
        const int64_t k = share.depth.begin + int64_t{step + 1} * kStep;
        next_a = a.fetch(k);
        next_b = b.fetch(k);
      }
      if (!inside) continue;
#pragma unroll
      for (int depth = 0; depth < kStep; ++depth) {
        const Run column = slabs_a[side].load(depth, run_a), row = slabs_b[side].load(depth, run_b);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
#pragma unroll
          for (int j = 0; j < kRun; ++j) sums[i].at[j] = fmaf(column.at[i], row.at[j], sums[i].at[j]);
        }
      }
    }
    // Shifting the rows up keeps them in registers with one copy of the epilogue, not eight.
#pragma unroll 1
    for (int row = 0; row < kRun; ++row) {
      store(share.row + run_a * kRun + row, share.col + run_b * kRun, sums[0]);
#pragma unroll
      for (int i = 1; i < kRun; ++i) sums[i - 1] = sums[i];
    }
  }

 private:
  static constexpr int kStep = kThreads * kRun / kProductTile;  // A thread fetches one run of each operand.

  // One step of an operand as [k, outer], where outer is m or n. The halves of each run lie apart, so
  // neighbouring threads read neighbouring 16 bytes, and the padding puts the halves in different banks.
  struct Slab {
    float4 halves[kStep][2][kRuns + 4];

    __device__ __forceinline__ float& at(int k, int outer) {
      return reinterpret_cast<float*>(halves[k][outer / 4 % 2])[outer / kRun * 4 + outer % 4];
    }
    __device__ __forceinline__ Run load(int k, int index) const {
      const float4 low = halves[k][0][index], high = halves[k][1][index];
      return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
    __device__ __forceinline__ void store(int k, int index, const Run& run) {
      halves[k][0][index] = {run.at[0], run.at[1], run.at[2], run.at[3]};
      halves[k][1][index] = {run.at[4], run.at[5], run.at[6], run.at[7]};
    }
  };

  // Moves this thread's run of a step from an operand to a slab.
  struct Carrier {
    const View<float>& view;
    bool depth_across;  // The operand is [outer, k], not [k, outer].
    int64_t first_outer;

    __device__ __forceinline__ Run fetch(int64_t k) const {
      const int64_t row = depth_across ? first_outer + threadIdx.x % kProductTile : k + threadIdx.x / kRuns;
      const int64_t col =
          depth_across ? k + threadIdx.x / kProductTile * kRun : first_outer + threadIdx.x % kRuns * kRun;
      return row < view.rows ? view.load(row, col) : Run{};
    }
    __device__ __forceinline__ void put(Slab& slab, const Run& run) const {
      if (!depth_across) return slab.store(threadIdx.x / kRuns, threadIdx.x % kRuns, run);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        slab.at(threadIdx.x / kProductTile * kRun + i, threadIdx.x % kProductTile) = run.at[i];
      }
    }
  };
};

}  // namespace weft::cuda
