// One block's tile of a GEMM in true fp32, by fused multiply-adds. Each thread keeps 8 × 8 sums in
// registers, and fetches its share of the next step's operands while it works on this step's.
#pragma once

#include "cuda/kernels/common/quad.cuh"
#include "cuda/kernels/sm80/gemm.cuh"

namespace weft::cuda::sm80 {

class Fp32BlockGemm {
  static constexpr int kRuns = kGemmTile / kRun;  // Along a side of the tile.

 public:
  // Two blocks to a multiprocessor would leave each thread 128 registers, which is too few on sm_90.
  static constexpr int kThreads = kRuns * kRuns;

  // Calls store(row, col, Run) for each run of the tile, beyond the edges of c too.
  template <class Store>
  static WEFT_DEVICE void run(const View<float>& view_a, bool transpose_a, const View<float>& view_b,
                              bool transpose_b, const BlockShare& share, const Store& store) {
    __shared__ Slab slabs_a[2], slabs_b[2];
    const Carrier a{view_a, !transpose_a, share.row};
    const Carrier b{view_b, transpose_b, share.col};
    const int run_a = threadIdx.x / kRuns, run_b = threadIdx.x % kRuns;
    const bool inside = share.row + run_a * kRun < (transpose_a ? view_a.cols : view_a.rows);

    Run sums[kRun] = {};
    Quads next_a = a.fetch(share.depth.begin), next_b = b.fetch(share.depth.begin);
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
  static constexpr int kStep = kThreads * kRun / kGemmTile;  // A thread fetches two quads of each operand.

  struct Quads {
    float4 at[2];
  };

  // One step of an operand as [k, outer], where outer is m or n. The halves of each run lie apart, so
  // neighbouring threads read neighbouring 16 bytes, and the padding puts the halves in different banks. Each
  // four values of k start 16 bytes further in, so that a transposing store covers all the banks too.
  struct Slab {
    float4 halves[kStep][2][kRuns + kStep / kQuad];

    WEFT_DEVICE float4& quad(uint32_t k, uint32_t outer) {
      return halves[k][outer / kQuad % 2][outer / kRun + k / kQuad];
    }
    WEFT_DEVICE float& at(uint32_t k, uint32_t outer) {
      return reinterpret_cast<float*>(&quad(k, outer))[outer % kQuad];
    }
    WEFT_DEVICE Run load(int k, int index) const {
      return as_run(halves[k][0][index + k / kQuad], halves[k][1][index + k / kQuad]);
    }
  };

  // Moves this thread's quads of a step from an operand to a slab. Neighbouring threads take neighbouring
  // quads, and a thread's two lie half a tile apart along outer.
  struct Carrier {
    const View<float>& view;
    bool depth_across;  // The operand is [outer, k], not [k, outer].
    int64_t first_outer;

    WEFT_DEVICE uint32_t own_k() const {
      return depth_across ? threadIdx.x % (kStep / kQuad) * kQuad : threadIdx.x / kRuns;
    }
    WEFT_DEVICE uint32_t own_outer(int which) const {
      return which * (kGemmTile / 2) +
             (depth_across ? threadIdx.x / (kStep / kQuad) : threadIdx.x % kRuns * kQuad);
    }

    WEFT_DEVICE Quads fetch(int64_t first_k) const {
      Quads quads;
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        const int64_t k = first_k + own_k(), outer = first_outer + own_outer(which);
        const int64_t row = depth_across ? outer : k, col = depth_across ? k : outer;
        quads.at[which] = load_quad(view, row, col, row < view.rows ? view.cols - col : 0);
      }
      return quads;
    }
    WEFT_DEVICE void put(Slab& slab, const Quads& quads) const {
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        const float4 quad = quads.at[which];
        const uint32_t k = own_k(), outer = own_outer(which);
        if (depth_across) {
          slab.at(k, outer) = quad.x;
          slab.at(k + 1, outer) = quad.y;
          slab.at(k + 2, outer) = quad.z;
          slab.at(k + 3, outer) = quad.w;
        } else {
          slab.quad(k, outer) = quad;
        }
      }
    }
  };
};

}  // namespace weft::cuda::sm80
