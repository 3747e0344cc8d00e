// Epilogues. `take` empties the accumulators into half as many registers, so that the next tile can start at
// once; the `piece`s then do the rest while the tensor cores work. Each warp has its own staging memory and
// starts its own copies, so no barrier joins the warps. `begin` and `piece` are given the tile now running.
#pragma once

#include "cuda/kernels/common/activation.cuh"
#include "cuda/kernels/sm90/gemm_kernel.cuh"

namespace weft::cuda::sm90 {

// TMA ends a stored row at a multiple of 16 bytes, even where its map ends sooner. So the one
// piece in which such a row ends leaves by ordinary stores.
template <class T, int PieceCols>
struct Output {
  CUtensorMap map;
  T* data;
  int64_t stride;

  static WEFT_DEVICE bool is_ragged(int cols_left) {
    return cols_left > 0 && cols_left < PieceCols && cols_left * sizeof(T) % 16 != 0;
  }

  WEFT_DEVICE void store_ragged(uint32_t slot, int64_t first, int rows, int cols, bool adds = false) const {
    constexpr int kLineBytes = PieceCols * sizeof(T);
#pragma unroll 1
    for (int i = lane_index(); i < rows * PieceCols; i += 32) {
      if (i % PieceCols >= cols) continue;
      const T value = *static_cast<T*>(__cvta_shared_to_generic(slot + swizzled<kLineBytes>(i * sizeof(T))));
      T& to = data[first + i / PieceCols * stride + i % PieceCols];
      to = adds ? to + value : value;
    }
  }
};

// The scales of FP8 operands. Those of an expert lie `..._stride` after the one before.
struct ScaleArguments {
  const float *rows, *cols;
  int row_stride, col_stride;
};

// A slab's scales, if `Scaled`. Each lane fetches two columns in 64, ahead of time, and `apply` passes
// them round. A gated tile has `Halves` of 2, which lie `cols` apart.
template <bool Scaled, int Cols, int Halves = 1>
class SlabScales {
 public:
  // Called for each piece. A loaded value is first touched a piece later, so that nothing waits for it.
  WEFT_DEVICE void fetch(const ScaleArguments& args, const Slab& slab, int cols, int pieces_left) {
    if constexpr (Scaled) {
      if (pieces_left == 0)
        each<Cols / 64>([&](int i) { cols_[i] = __byte_perm(loaded_[i].x, loaded_[i].y, 0x7632); });
      if (pieces_left != 1) return;
      each<Cols / 64>([&](int i) {
        const int col = slab.col + 64 * i % (Cols / Halves) + 2 * lane_index();
        const float* pair =
            args.cols + slab.segment * args.col_stride + 64 * i / (Cols / Halves) * cols + col;
        loaded_[i] = col < cols ? *reinterpret_cast<const uint2*>(pair) : uint2{};
      });
      each<2>([&](int half) {
        const int row = lane_index() / 4 + 8 * half;
        rows_[half] = row < slab.rows ? args.rows[slab.segment * args.row_stride + slab.row + row] : 0;
      });
    }
  }

  WEFT_DEVICE void apply(float (&sums)[Cols / 2]) const {
    if constexpr (Scaled) {
      each<Cols / 8>([&](int j) {
        const float2 pair =
            unpack_pair<bf16>(__shfl_sync(kAllLanes, cols_[j / 8], j % 8 * 4 + lane_index() % 4));
        each<4>([&](int i) {
          sums[4 * j + i] = __fmul_rn(__fmul_rn(sums[4 * j + i], i % 2 == 0 ? pair.x : pair.y), rows_[i / 2]);
        });
      });
    }
  }

 private:
  uint2 loaded_[Cols / 64];
  uint32_t cols_[Cols / 64];  // In bf16, which holds a power of two. Wider ones would spill.
  float rows_[2];
};

// To fp32, overwriting or adding. Each element gets one addition in a launch, so their order cannot matter.
template <class Operand, int Cols>
class Fp32Epilogue {
 public:
  static constexpr int kCols = Cols, kPieceCols = 32, kPieces = Cols / 2 / kPieceCols;
  static constexpr bool kGated = false, kToFp32 = true;

  struct Arguments {
    Output<float, kPieceCols> c;
    int64_t plane_stride;  // A plane for each segment.
    int cols;
    bool adds;
    ScaleArguments scales;
  };

  WEFT_DEVICE Fp32Epilogue(const Arguments& args, uint32_t staging, uint32_t)
      : args_(args), staging_(staging) {}
  WEFT_DEVICE void begin(const Slab&) {}

  // Only half of the sums can wait in registers.
  WEFT_DEVICE void take(float (&sums)[Cols / 2], const Slab& slab) {
    slab_ = slab;
    scales_.apply(sums);
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) store(piece, &sums[16 * piece]);
#pragma unroll
    for (int i = 0; i < Cols / 4; ++i) held_[i] = sums[Cols / 4 + i];
  }

  WEFT_DEVICE void piece(int piece, const Slab& running) {
    store(kPieces + piece, &held_[16 * piece]);
    scales_.fetch(args_.scales, running, args_.cols, kPieces - 1 - piece);
  }

 private:
  WEFT_DEVICE void store(int piece, const float* values) {
    if (slab_.rows == 0) return;
    const uint32_t slot = staging_ + piece % 2 * 2048;
    const uint32_t own = swizzled<128>(lane_index() / 4 * 128 + lane_index() % 4 * 8);
    wait_for_stores<1>();
#pragma unroll
    for (int i = 0; i < 16; i += 2)
      store_pair(slot + (own ^ i / 4 * 32) + i / 2 % 2 * 1024, values[i], values[i + 1]);
    hand_to_tma();
    const Corner at{slab_.col + piece * kPieceCols, slab_.row, slab_.segment};
    if (args_.c.is_ragged(args_.cols - at.col)) {
      args_.c.store_ragged(slot, at.plane * args_.plane_stride + at.row * args_.c.stride + at.col, slab_.rows,
                           args_.cols - at.col, args_.adds);
    } else if (elected()) {
      args_.adds ? add_box(args_.c.map, at, slot) : store_box(args_.c.map, at, slot);
    }
    commit_stores();
  }

  const Arguments& args_;
  const uint32_t staging_;
  Slab slab_{};
  float held_[Cols / 4];
  SlabScales<sizeof(Operand) == 1, Cols> scales_;
};

struct NoActivation {
  static constexpr int kProducts = 1, kInputs = 0, kResults = 0;
  static constexpr bool kKeeps = true;
  static WEFT_DEVICE void apply(const float*, float*) {}
};

// To 16 bits: rounds scales·sum + bias + addend, and applies `Op` to the rounded values.
template <class Operand, int Cols, class Op = NoActivation, bool HasAddend = false>
class RoundedEpilogue {
 public:
  using T = std::conditional_t<sizeof(Operand) == 1, bf16, Operand>;
  static constexpr int kCols = Cols;
  static constexpr bool kGated = Op::kProducts == 2, kToFp32 = false;
  static constexpr int kKept = Op::kKeeps ? Op::kProducts : 0;
  static constexpr int kInputs = HasAddend ? 1 : Op::kInputs, kOutputs = kKept + Op::kResults;
  // A piece of each input and output must fit in the staging memory.
  static constexpr int kPieceCols = kInputs + kOutputs <= 2 ? 64 : 32;
  static constexpr int kPieces = Cols / Op::kProducts / kPieceCols;

  struct Arguments {
    CUtensorMap inputs[kInputs > 0 ? kInputs : 1];
    Output<T, kPieceCols> outputs[kOutputs];  // With maps from `before_any_row`.
    int cols;                                 // Of each of those.
    const T* bias;
    ScaleArguments scales;
  };

  WEFT_DEVICE RoundedEpilogue(const Arguments& args, uint32_t staging, uint32_t barrier)
      : args_(args), staging_(staging), barrier_(barrier) {}

  WEFT_DEVICE void begin(const Slab& running) {
    if (HasAddend && running.rows > 0 && elected()) request(0, running);
  }

  WEFT_DEVICE void take(float (&sums)[Cols / 2], const Slab& slab) {
    slab_ = slab;
    if (Op::kInputs > 0 && slab.rows > 0 && elected()) request(0, slab);
    scales_.apply(sums);
    if (Op::kKeeps && args_.bias != nullptr) {
      round<true>(sums);
    } else {
      round<false>(sums);
    }
  }

  WEFT_DEVICE void piece(int piece, const Slab& running) {
    if (slab_.rows > 0) store(piece);
    if (HasAddend && running.rows > 0) fetch_addend(piece, running);
    if (Op::kKeeps && piece == kPieces - 1) fetch_bias(running);
    scales_.fetch(args_.scales, running, args_.cols, kPieces - 1 - piece);
  }

 private:
  static constexpr int kSlotBytes = 16 * kPieceCols * sizeof(T), kFragments = kPieceCols / 16;
  static constexpr int kTurns = (kInputs + 2 * kOutputs) * kSlotBytes <= kStagingBytes ? 2 : 1;

  // This lane's row of a fragment, under the swizzle that is as wide as the piece.
  WEFT_DEVICE uint32_t place(int slot, int fragment) const {
    const uint32_t offset = lane_index() % 16 * (2 * kPieceCols) + lane_index() / 16 * 16;
    return ((staging_ + swizzled<2 * kPieceCols>(offset)) ^ 32 * fragment) + slot * kSlotBytes;
  }

  WEFT_DEVICE void request(int piece, const Slab& slab) const {
    arrive_expecting(barrier_, kInputs * kSlotBytes);
#pragma unroll
    for (int i = 0; i < kInputs; ++i)
      load_box(staging_ + i * kSlotBytes, args_.inputs[i], {slab.col + piece * kPieceCols, slab.row, 0},
               barrier_);
  }

  WEFT_DEVICE void wait_for_inputs() {
    wait(barrier_, parity_);
    parity_ ^= 1;
  }

  WEFT_DEVICE void store(int piece) {
    const int first_slot = kInputs + piece % kTurns * kOutputs;
    kPieces % kTurns != 0 && piece == 0 ? wait_for_stores<0>() : wait_for_stores<kTurns - 1>();
    if (Op::kInputs > 0) wait_for_inputs();
#pragma unroll
    for (int fragment = 0; fragment < kFragments; ++fragment) {
      uint32_t operands[Op::kProducts + Op::kInputs][4], results[2][4];
#pragma unroll
      for (int i = 0; i < 4 * Op::kProducts; ++i)
        operands[i / 4][i % 4] = held_[i / 4 * Cols / 8 + 4 * (piece * kFragments + fragment) + i % 4];
#pragma unroll
      for (int i = 0; i < Op::kInputs; ++i) load_fragment(operands[Op::kProducts + i], place(i, fragment));
      apply_to_eight<T, Op>(operands, results);
#pragma unroll
      for (int i = 0; i < kOutputs; ++i)
        store_fragment(place(first_slot + i, fragment), i < kKept ? operands[i] : results[i - kKept]);
    }
    hand_to_tma();
    if (Op::kInputs > 0 && piece + 1 < kPieces && elected()) request(piece + 1, slab_);
    const int col = slab_.col + piece * kPieceCols;
    if (args_.outputs->is_ragged(args_.cols - col)) {
#pragma unroll 1
      for (int i = 0; i < kOutputs; ++i) {
        args_.outputs[i].store_ragged(staging_ + (first_slot + i) * kSlotBytes,
                                      slab_.row * args_.outputs[i].stride + col, slab_.rows,
                                      args_.cols - col);
      }
    } else if (elected()) {
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) {
        store_box(args_.outputs[i].map, {col, 16 - slab_.rows, slab_.row + slab_.rows},
                  staging_ + (first_slot + i) * kSlotBytes);
      }
    }
    commit_stores();
  }

  // The addend must join before the rounding. It moves into the registers that this piece has just left.
  WEFT_DEVICE void fetch_addend(int piece, const Slab& running) {
    wait_for_inputs();
#pragma unroll
    for (int fragment = 0; fragment < kFragments; ++fragment)
      load_fragment(&held_[4 * (piece * kFragments + fragment)], place(0, fragment));
    hand_to_tma();
    if (piece + 1 < kPieces && elected()) request(piece + 1, running);
  }

  // Each lane fetches two columns in 64, and `round` passes them round.
  WEFT_DEVICE void fetch_bias(const Slab& running) {
#pragma unroll
    for (int i = 0; i < Cols / 64; ++i) {
      const int col = running.col + 64 * i % (Cols / Op::kProducts) + 2 * lane_index();
      const int at = col + (kGated && i >= Cols / 128 ? args_.cols : 0);
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const bool exists = col + j < args_.cols;
        bias_[i][j] =
            exists && args_.bias != nullptr ? reinterpret_cast<const uint16_t*>(args_.bias)[at + j] : 0;
      }
    }
  }

  template <bool Bias>
  WEFT_DEVICE void round(const float (&sums)[Cols / 2]) {
#pragma unroll
    for (int j = 0; j < Cols / 8; ++j) {
      const int source = j % 8 * 4 + lane_index() % 4;
      float2 bias;
      if (Bias)
        bias = unpack_pair<T>(__shfl_sync(kAllLanes, bias_[j / 8][0] | bias_[j / 8][1] << 16, source));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int i = 2 * j + half;
        float x = sums[2 * i], y = sums[2 * i + 1];
        if (Bias) x += bias.x, y += bias.y;
        if (HasAddend) x += unpack_pair<T>(held_[i]).x, y += unpack_pair<T>(held_[i]).y;
        held_[i] = pack_pair<T>(x, y);
      }
    }
  }

  const Arguments& args_;
  const uint32_t staging_, barrier_;
  uint32_t parity_ = 0;
  Slab slab_{};
  uint32_t held_[Cols / 4];  // Pair i is sums 2i and 2i + 1.
  uint32_t bias_[Cols / 64][2];
  SlabScales<sizeof(Operand) == 1, Cols, Op::kProducts> scales_;
};

}  // namespace weft::cuda::sm90
