// The tiles that attention is written in: matrices in shared memory, sums and left operands in a warpgroup's
// registers, and the three forms of GEMM between them.
#pragma once

#include "cuda/kernels/sm90/tma.cuh"
#include "cuda/kernels/sm90/wgmma.cuh"

namespace weft::cuda::sm90 {

constexpr int kPanelCols = 64;  // 128 bytes, the width of the swizzle.

// A warpgroup's 64 × Cols fp32 sums. Element i of a lane is in the upper or lower `half(i)` of its warp's
// rows.
template <int Cols>
struct Sums {
  static constexpr int kCount = Cols / 2;
  float at[kCount];

  static __host__ __device__ constexpr int half(int i) { return i / 2 % 2; }
};

// A warpgroup's 64 × Cols left operand in registers.
template <class T, int Cols>
struct Fragments {
  uint32_t at[Cols / 4];

  WEFT_DEVICE void round(const Sums<Cols>& sums) {
#pragma unroll
    for (int i = 0; i < Cols / 4; ++i) at[i] = pack_pair<T>(sums.at[2 * i], sums.at[2 * i + 1]);
  }
  // Keeps the compiler from computing them after wgmma_fence.
  WEFT_DEVICE void pin() {
#pragma unroll
    for (int i = 0; i < Cols / 4; ++i) asm volatile("" : "+r"(at[i])::"memory");
  }
};

// The low word of a wgmma descriptor into a Tile of `Rows` rows: the start, and the distance between panels.
// The same descriptor serves whether the GEMM sums along the tile's rows or down its columns.
template <int Rows>
struct Operand {
  uint32_t low_word;

  // Rows move in eights, columns in sixteens.
  WEFT_DEVICE Operand from(int row, int col) const {
    return {low_word + (col / kPanelCols * Rows + row) * 8 + col % kPanelCols / 8};
  }
  WEFT_DEVICE uint64_t descriptor() const {
    uint64_t both;
    asm("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(low_word), "n"(kDescriptorHighWord));
    return both;
  }
};

// A matrix in shared memory, as panels of 64 columns. In row r, the 16-byte pieces are permuted by xor r%8.
template <class T, int Rows, int Cols>
struct alignas(1024) Tile {
  T panels[Cols / kPanelCols][Rows][kPanelCols];

  WEFT_DEVICE Operand<Rows> operand() const { return {shared_address(this) / 16 + (Rows * 8 << 16)}; }

  WEFT_DEVICE void load(const CUtensorMap& map, int row, int col, Barrier& barrier) {
#pragma unroll
    for (int i = 0; i < Cols / kPanelCols; ++i)
      load_box(shared_address(panels[i]), map, col + i * kPanelCols, row, barrier.address());
  }
  WEFT_DEVICE void store(const CUtensorMap& map, int row, int col) const {
#pragma unroll
    for (int i = 0; i < Cols / kPanelCols; ++i)
      store_box(map, col + i * kPanelCols, row, shared_address(panels[i]));
  }

  // A warp moves the 16 rows from `row`.
  WEFT_DEVICE void read(Fragments<T, Cols>& to, int row) const {
#pragma unroll
    for (int col = 0; col < Cols; col += 16) load_fragment(to.at + col / 4, lane_address(row, col));
  }
  WEFT_DEVICE void write(const Fragments<T, Cols>& from, int row) {
#pragma unroll
    for (int col = 0; col < Cols; col += 16) store_fragment(lane_address(row, col), from.at + col / 4);
  }

 private:
  WEFT_DEVICE uint32_t lane_address(int row, int col) const {
    const uint32_t first =
        shared_address(this) + (row + lane_index() % 16) * 128 + (lane_index() / 16 ^ lane_index() % 8) * 16;
    return (first ^ col % kPanelCols * 2) + col / kPanelCols * Rows * 128;
  }
};

// Each function below starts one GEMM, which wgmma_wait counts as one.

// sums = a·bᵀ, for 64 rows of a.
template <class T, int Depth, int Cols, int RowsA, int RowsB>
WEFT_DEVICE void start_dot(Sums<Cols>& sums, Operand<RowsA> a, Operand<RowsB> b) {
  wgmma_fence();
  wgmma<T, true, true>(sums.at, a.descriptor(), b.descriptor(), false);
#pragma unroll
  for (int k = 16; k < Depth; k += 16) {
    wgmma<T, true, true>(sums.at, a.from(0, k).descriptor(), b.from(0, k).descriptor(), true);
  }
  wgmma_commit();
}
template <class T, int Depth, int Cols, int RowsB>
WEFT_DEVICE void start_dot(Sums<Cols>& sums, const Fragments<T, Depth>& a, Operand<RowsB> b) {
  wgmma_fence();
  wgmma<T, true>(sums.at, a.at, b.descriptor(), false);
#pragma unroll
  for (int k = 16; k < Depth; k += 16) wgmma<T, true>(sums.at, a.at + k / 4, b.from(0, k).descriptor(), true);
  wgmma_commit();
}

// sums += a·b
template <class T, int Depth, int Cols>
WEFT_DEVICE void start_adding_product(Sums<Cols>& sums, Fragments<T, Depth>& a, Operand<Depth> b) {
  pin(sums.at);
  a.pin();
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < Depth; k += 16) wgmma<T, false>(sums.at, a.at + k / 4, b.from(k, 0).descriptor(), true);
  wgmma_commit();
}

// sums = aᵀ·b, for 64 columns of a.
template <class T, int Depth, int Cols>
WEFT_DEVICE void start_transposed_product(Sums<Cols>& sums, Operand<Depth> a, Operand<Depth> b) {
  wgmma_fence();
  wgmma<T, false, false>(sums.at, a.descriptor(), b.descriptor(), false);
#pragma unroll
  for (int k = 16; k < Depth; k += 16) {
    wgmma<T, false, false>(sums.at, a.from(k, 0).descriptor(), b.from(k, 0).descriptor(), true);
  }
  wgmma_commit();
}

}  // namespace weft::cuda::sm90
