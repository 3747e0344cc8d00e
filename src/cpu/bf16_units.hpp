// The processor's own bf16 multiply-adds. Every kind takes its operands in pairs of neighbours along the
// depth, so one driver, bf16_matmul.cpp, packs for them all. They count subnormal numbers as zero.
#pragma once

#include <cstdint>
#include <vector>

namespace weft::cpu {

// Two bf16 numbers, the earlier in the low half.
using Pair = uint32_t;

// From one packed row of a to the next. An odd number of cache lines spreads the rows over the cache's sets.
constexpr int64_t kPairStride = 400;
constexpr int64_t kMostPairs = 384;
constexpr int64_t kPairsPerLine = 4;

// sums = a·b for one tile. All of the operands may be read and all of the sums written, whatever `cols` is.
struct PairProduct {
  const Pair* a = nullptr;  // [tile_rows, pairs], with kPairStride
  const Pair* b = nullptr;  // [pairs, tile_cols]
  int64_t pairs = 0;        // A multiple of pair_step, or zero.
  int64_t cols = 0;         // Those that are wanted.
  float* sums = nullptr;    // [tile_rows, tile_cols]
  int64_t sums_stride = 0;
  // Cache lines to ask for meanwhile, one for every kPairsPerLine.
  intptr_t ahead = 0;
  int64_t ahead_step_bytes = 0;
};

struct Bf16Unit {
  const char* name = "";
  int64_t tile_rows = 0;    // Divides 96.
  int64_t tile_cols = 0;    // Divides 64, in whole vectors.
  int64_t pair_step = 0;    // Divides 16.
  int64_t block_pairs = 0;  // The depth that is packed at once: a multiple of 16, up to kMostPairs.
  // A thread calls these before and after its use of the two below.
  void (*acquire)() = [] {};
  void (*release)() = [] {};
  void (*multiply)(const PairProduct& product) = nullptr;
  // Multiplies in registers alone, which shows the peak rate. Returns the number of operations.
  double (*spin)(int64_t turns) = nullptr;
};

// Those that this processor has and the operating system allows, the fastest first.
std::vector<Bf16Unit> offered_bf16_units();

// Those that get a small GEMM right. Each of the others gets a warning.
std::vector<Bf16Unit> sound_bf16_units(std::vector<Bf16Unit> units);

// The sound ones of those offered, found once.
const std::vector<Bf16Unit>& bf16_units();

}  // namespace weft::cpu
