// The vocabulary of the tensor-core kernels, for sm_80 and later: tiles of bf16 or fp16 in shared memory,
// their fragments in a warp's registers, and fp32 accumulators. All PTX and all swizzles are in this file.
// Blocks are one-dimensional.
#pragma once

#include "cuda/kernels/common/quad.cuh"

namespace weft::cuda::sm80 {

constexpr int kFragment = 16;  // The side of a fragment.

// The block's dynamic shared memory.
WEFT_DEVICE char* shared_memory() {
  extern __shared__ __align__(128) char dynamic_shared[];
  return dynamic_shared;
}

// Columns [first, first + count) of a view.
template <class T>
WEFT_DEVICE View<T> columns(View<T> view, int64_t first, int64_t count) {
  view.data += first;
  view.cols = count;
  view.aligned = view.aligned && first * sizeof(T) % 16 == 0;
  return view;
}

// Stored as panels of 64 columns, with the runs of each row permuted so that the same run of eight
// consecutive rows covers all the banks. That is what ldmatrix reads at once, transposing or not.
template <class T, int Rows, int Cols>
struct SharedTile {
  static_assert(sizeof(T) == 2 && Rows % kFragment == 0 && (Cols == 32 || Cols % 64 == 0));
  static constexpr int kBytes = Rows * Cols * 2;
  static constexpr int kPanel = Cols == 32 ? 32 : 64;

  uint32_t address;

  // `memory` is shared, and starts on 128 bytes.
  WEFT_DEVICE explicit SharedTile(const void* memory) : address(shared_address(memory)) {}

  // The run at (row + lane_row, col + lane_col), where 8 divides `row` and the two columns share no bit.
  // Apart, the lane's terms are computed once and the others mostly become immediate offsets.
  WEFT_DEVICE uint32_t run_address(uint32_t row, uint32_t col, uint32_t lane_row, uint32_t lane_col) const {
    const uint32_t twist = kPanel == 64 ? lane_row % 8 : lane_row / 2 % 4;
    const uint32_t lane_bytes = lane_row * kPanel * 2 + ((lane_col * 2) ^ (twist * 16));
    return address + (lane_bytes ^ (col % kPanel * 2)) + (col / kPanel * Rows + row) * kPanel * 2;
  }
};

// Starts a copy of `Bytes` (4, 8 or 16), aligned to as many, of which those after `present` are zeros.
template <int Bytes>
WEFT_DEVICE void copy_async(uint32_t to, const void* from, int present = Bytes) {
  const size_t global = __cvta_generic_to_global(from);
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(present)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(global), "n"(Bytes),
                 "r"(present)
                 : "memory");
  }
}

// Closes a group of this thread's copies, which may be empty.
WEFT_DEVICE void commit_loads() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but the latest `Pending` groups, and then for the block: every thread may now read those
// tiles, and none is still reading what it read before.
template <int Pending = 0>
WEFT_DEVICE void await_loads() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  __syncthreads();
}

// All `Threads` of the block start to fill `tile` from (row, col), with zeros beyond the view's edges.
// 8 divides `col`.
template <int Threads, class T, int Rows, int Cols>
WEFT_DEVICE void load_async(SharedTile<T, Rows, Cols> tile, const View<T>& view, int64_t row,
                            int64_t col = 0) {
  constexpr int kPanel = SharedTile<T, Rows, Cols>::kPanel;
  constexpr int kRowsAtOnce = Threads / (kPanel / kRun);
  static_assert(kRowsAtOnce % 8 == 0 && Rows % kRowsAtOnce == 0);
  const int my_row = static_cast<int>(threadIdx.x / (kPanel / kRun));
  const int my_col = static_cast<int>(threadIdx.x % (kPanel / kRun)) * kRun;
  const T* from = view.data + (row + my_row) * view.stride + col + my_col;

  if (view.aligned && row + Rows <= view.rows && col + Cols <= view.cols) {
#pragma unroll
    for (int r = 0; r < Rows; r += kRowsAtOnce, from += kRowsAtOnce * view.stride) {
#pragma unroll
      for (int c = 0; c < Cols; c += kPanel) copy_async<16>(tile.run_address(r, c, my_row, my_col), from + c);
    }
    return;
  }
  const int rows_left = static_cast<int>(min(view.rows - row, int64_t{Rows})) - my_row;
  const int cols_left = static_cast<int>(min(view.cols - col, int64_t{Cols})) - my_col;
#pragma unroll 1
  for (int r = 0; r < Rows; r += kRowsAtOnce, from += kRowsAtOnce * view.stride) {
#pragma unroll 1
    for (int c = 0; c < Cols; c += kPanel) {
      const uint32_t to = tile.run_address(r, c, my_row, my_col);
      const int count = r < rows_left ? max(0, min(cols_left - c, kRun)) : 0;
      if (view.aligned) {
        copy_async<16>(to, count > 0 ? from + c : view.data, count * 2);
        continue;
      }
#pragma unroll 1
      for (int i = 0; i < kRun; ++i) {
        const uint16_t bits = i < count ? reinterpret_cast<const uint16_t*>(from)[c + i] : uint16_t{0};
        asm volatile("st.shared.b16 [%0], %1;" ::"r"(to + 2 * i), "h"(bits) : "memory");
      }
    }
  }
}

// 16 × 16 elements of the left operand, [m, k], and of the right, [k, n], spread over a warp.
template <class T>
struct FragmentA {
  uint32_t pairs[4];
};
template <class T>
struct FragmentB {
  uint32_t pairs[4];
};

// Reads the four 8 × 8 quarters at (row, col): down and then across, or across and then down.
template <bool Transpose, bool DownFirst, class Tile>
WEFT_DEVICE void load_quarters(uint32_t (&pairs)[4], Tile tile, int row, int col) {
  const uint32_t lane = lane_index();
  const uint32_t address = DownFirst ? tile.run_address(row, col, lane % 16, lane / 16 * 8)
                                     : tile.run_address(row, col, lane % 8 + lane / 16 * 8, lane & 8);
  if constexpr (Transpose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
  }
}

// From a tile that holds [m, k], or [k, m] if transposed. 16 divides m and k.
template <bool Transposed = false, class T, int Rows, int Cols>
WEFT_DEVICE FragmentA<T> load_a(SharedTile<T, Rows, Cols> tile, int m, int k) {
  FragmentA<T> a;
  load_quarters<Transposed, !Transposed>(a.pairs, tile, Transposed ? k : m, Transposed ? m : k);
  return a;
}

// From a tile that holds [k, n], or [n, k] if transposed. 16 divides k and n.
template <bool Transposed = false, class T, int Rows, int Cols>
WEFT_DEVICE FragmentB<T> load_b(SharedTile<T, Rows, Cols> tile, int k, int n) {
  FragmentB<T> b;
  load_quarters<!Transposed, !Transposed>(b.pairs, tile, Transposed ? n : k, Transposed ? k : n);
  return b;
}

// A warp's Rows × Cols sums. A lane holds at[i][j], the element (row(i), col(j)); four neighbouring lanes
// share each row. Indices must be constants once loops are unrolled, or the sums leave the registers.
template <int Rows, int Cols>
struct Accumulator {
  static_assert(Rows % kFragment == 0 && Cols % kFragment == 0);
  static constexpr int kLaneRows = Rows / 8;
  static constexpr int kLaneCols = Cols / 4;
  static constexpr int kLanesPerRow = 4;
  // For `for_each_run`. A row holds the low halves of its runs and then the high ones, so neighbouring lanes
  // read neighbouring 16 bytes. The padding after each spreads the writes of four rows over the banks.
  static constexpr int kStagingHalf = Cols / 2 + kQuad;
  static constexpr int kStagingStride = 2 * kStagingHalf;
  static constexpr int kStagingBytes = kFragment * kStagingStride * 4;

  float at[kLaneRows][kLaneCols] = {};

  static WEFT_DEVICE int row(int i) { return i * 8 + lane_index() / 4; }
  static WEFT_DEVICE int col(int j) { return j / 2 * 8 + j % 2 + lane_index() % 4 * 2; }

  // Calls action(element, i, j) for each of the lane's elements.
  template <class Action>
  WEFT_DEVICE void for_each(const Action& action) {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
#pragma unroll
      for (int j = 0; j < kLaneCols; ++j) action(at[i][j], i, j);
    }
  }

  // Calls action(row, col, Run) for each run, with neighbouring runs in neighbouring lanes, so that stores
  // coalesce. `staging` is idle shared memory with kStagingBytes for each warp of the block.
  template <class Action>
  WEFT_DEVICE void for_each_run(char* staging, const Action& action) const {
    auto* strip = reinterpret_cast<float(*)[kStagingStride]>(staging + warp_index() * kStagingBytes);
    const int lane_place = col(0) / kQuad * kStagingHalf + col(0) % kQuad;
#pragma unroll
    for (int m = 0; m < Rows; m += kFragment) {
#pragma unroll
      for (int j = 0; j < kLaneCols; j += 2) {
        const int place = lane_place + j / 2 * kQuad;
        *reinterpret_cast<float2*>(&strip[row(0)][place]) = {at[m / 8][j], at[m / 8][j + 1]};
        *reinterpret_cast<float2*>(&strip[row(1)][place]) = {at[m / 8 + 1][j], at[m / 8 + 1][j + 1]};
      }
      __syncwarp();
#pragma unroll 1
      for (int first = lane_index() * kRun; first < kFragment * Cols; first += kWarpSize * kRun) {
        const auto* low = reinterpret_cast<const float4*>(&strip[first / Cols][first % Cols / 2]);
        action(m + first / Cols, first % Cols, as_run(low[0], low[kStagingHalf / kQuad]));
      }
      __syncwarp();  // The next strip overwrites this one.
    }
  }
};

// Adds a·b to the 16 × 16 sums at (m, n).
template <class T, int Rows, int Cols>
WEFT_DEVICE void mma(Accumulator<Rows, Cols>& sums, int m, int n, const FragmentA<T>& a,
                     const FragmentB<T>& b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* upper = &sums.at[m / 8][n / 4 + 2 * half];
    float* lower = &sums.at[m / 8 + 1][n / 4 + 2 * half];
#define WEFT_MMA(type)                                                                                       \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                        \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])                              \
               : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b.pairs[2 * half]), \
                 "r"(b.pairs[2 * half + 1]))
    if constexpr (std::is_same_v<T, bf16>) {
      WEFT_MMA("bf16");
    } else {
      WEFT_MMA("f16");
    }
#undef WEFT_MMA
  }
}

// The 16 × 16 sums at (m, k), rounded to T, as the left operand of another GEMM. No lane needs another's.
template <class T, int Rows, int Cols>
WEFT_DEVICE FragmentA<T> as_a(const Accumulator<Rows, Cols>& sums, int m, int k) {
  FragmentA<T> a;
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    const float* pair = &sums.at[m / 8 + quarter % 2][k / 4 + quarter / 2 * 2];
    a.pairs[quarter] = pack_pair<T>(pair[0], pair[1]);
  }
  return a;
}

}  // namespace weft::cuda::sm80
