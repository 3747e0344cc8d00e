// GEMMs on a bf16 unit, blocked as in matmul.cpp. Both operands are packed as pairs, with zeros
// after the last of the depth. A unit only multiplies: all that is added, rounded or activated is done here,
// a strip at a time. The depth is cut by its length alone, so an element's bits do not depend on the threads.
#include <algorithm>
#include <cstring>
#include <vector>

#include "cpu/bf16_units.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/gemm_tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/bf16_matmul.cpp"
#include <hwy/foreach_target.h>

#include "cpu/math-inl.hpp"
#include "cpu/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPackedRows = 96;  // Of a, at once: whole tiles, and whole cache lines if transposed.
constexpr int64_t kCarriedRows = 8 * kPackedRows;
constexpr int64_t kLinePairs = kLineBytes / sizeof(Pair);
static_assert(kPairsPerLine == kDepthPerLine);

// The scratch space is floats, and pairs are moved about as if they were.
const Pair* as_pairs(const float* packed) { return reinterpret_cast<const Pair*>(packed); }

// For an operand whose rows run along the depth. Makes [rows, pairs], with kPairStride.
void copy_pairs(const Tensor& from, Range rows, Range depth, int64_t pairs, float* to) {
  const int64_t bytes = depth.size() * int64_t{sizeof(uint16_t)};
  for (int64_t row = rows.begin; row < rows.end; ++row, to += kPairStride) {
    std::memcpy(to, Row(from, row, depth.begin).data(), bytes);
    std::fill(reinterpret_cast<std::byte*>(to) + bytes, reinterpret_cast<std::byte*>(to + pairs),
              std::byte{0});
  }
}

// For an operand whose columns run along the depth. Calls put(column, pairs) for the vectors of one pair.
template <class Put>
HWY_INLINE void zip_pair(const Tensor& from, Range depth, int64_t pair, Range cols, const Put& put) {
  const int64_t row = depth.begin + 2 * pair;
  const Row first = row < depth.end ? Row(from, row, cols.begin) : Row(nullptr);
  const Row second = row + 1 < depth.end ? Row(from, row + 1, cols.begin) : Row(nullptr);
  const auto zip = [](Floats low, Floats high) WEFT_INLINE {
    return hn::Or(hn::BitCast(kF32, hn::ShiftRight<16>(hn::BitCast(kU32, low))), high);
  };
  int64_t col = 0;
  for (; second && col + kLanes <= cols.size(); col += kLanes)
    put(col, zip(load_bf16(first.data() + 2 * col), load_bf16(second.data() + 2 * col)));
  for (; col < cols.size(); col += kLanes) {
    const Lanes at{col, std::min(kLanes, cols.size() - col)};
    put(col, zip(first ? first[at] : splat(0), second ? second[at] : splat(0)));
  }
}

// One box of c, no wider than a block.
class PairedBox {
 public:
  // Between blocks of the depth the sums wait in c, unless that would round them.
  static bool carries_apart(const Bf16Unit& unit, const Matmul& call) {
    return call.c.dtype != DType::fp32 && blocks_of(unit).count(call) > 1;
  }

  static int64_t scratch_floats(const Bf16Unit& unit, const GemmTask& task) {
    const int64_t carried =
        carries_apart(unit, *task.call) ? std::min(kCarriedRows, task.box.rows.size()) : 0;
    return (kPackedRows + kLanes) * kPairStride +
           (unit.block_pairs + unit.tile_rows + carried) * round_up(task.box.cols.size(), unit.tile_cols);
  }

  PairedBox(const Bf16Unit& unit, const Matmul& call, const Box& box, float* scratch)
      : unit_(unit),
        call_(call),
        box_(box),
        width_(round_up(box.cols.size(), unit.tile_cols)),
        packed_a_(scratch),
        untransposed_(packed_a_ + kPackedRows * kPairStride),
        packed_b_(untransposed_ + kLanes * kPairStride),
        sums_(packed_b_ + unit.block_pairs * width_),
        carried_(carries_apart(unit, call) ? sums_ + unit.tile_rows * width_ : nullptr) {}

  // `next` is what this thread will probably have next.
  void run(const GemmTask& next) const {
    const int64_t blocks = blocks_of(unit_).count(call_);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range depth = blocks_of(unit_).at(call_, block);
      const bool last = block == blocks - 1;
      pack_b(depth);
      const BoxOfB ahead = blocks_of(unit_).b_after({&call_, box_}, block, next);
      Prefetcher next_block;
      next_block.add(*ahead.b, ahead.box);
      for (int64_t row = box_.rows.begin; row < box_.rows.end; row += kPackedRows) {
        pack_a(band_at(row), depth);
        multiply_band(band_at(row), depth, block == 0, last, next_block);
      }
    }
  }

 private:
  static DepthBlocks blocks_of(const Bf16Unit& unit) { return {2 * unit.block_pairs, 2 * kLinePairs}; }
  int64_t pairs_in(Range depth) const { return round_up(ceil_div(depth.size(), 2), unit_.pair_step); }
  Range band_at(int64_t row) const { return box_.rows.overlap({row, row + kPackedRows}); }

  // Into panels of [pairs, tile_cols].
  void pack_b(Range depth) const {
    const int64_t pairs = pairs_in(depth), tile_cols = unit_.tile_cols;
    const auto place = [packed = packed_b_, pairs, in_tile = tile_cols - 1](int64_t col) {
      return packed + (col & ~in_tile) * pairs + (col & in_tile);
    };
    if (call_.transpose_b) {
      for (int64_t col = 0; col < box_.cols.size(); col += kLanes) {
        const Range rows = Range{col, col + kLanes}.shifted(box_.cols.begin).overlap(box_.cols);
        copy_pairs(call_.b, rows, depth, pairs, untransposed_);
        transpose(untransposed_, kPairStride, kLanes, pairs, place(col), tile_cols);
      }
      return;
    }
    for (int64_t pair = 0; pair < pairs; ++pair) {
      zip_pair(call_.b, depth, pair, box_.cols,
               [=](int64_t col, Floats zipped) WEFT_INLINE { store(zipped, place(col) + pair * tile_cols); });
    }
  }

  // Into [rows, pairs], with kPairStride.
  void pack_a(Range rows, Range depth) const {
    const int64_t pairs = pairs_in(depth);
    if (!call_.transpose_a) return copy_pairs(call_.a, rows, depth, pairs, packed_a_);
    for (int64_t first = 0; first < pairs; first += kLanes) {
      for (int64_t i = 0; i < kLanes; ++i) {
        zip_pair(call_.a, depth, first + i, rows,
                 [to = untransposed_ + i * kPackedRows](int64_t row, Floats zipped)
                     WEFT_INLINE { store(zipped, to + row); });
      }
      transpose(untransposed_, kPackedRows, kLanes, round_up(rows.size(), kLanes), packed_a_ + first,
                kPairStride);
    }
  }

  void multiply_band(Range band, Range depth, bool first_block, bool last_block,
                     Prefetcher& next_block) const {
    const int64_t cols = box_.cols.size(), pairs = pairs_in(depth);
    Prefetcher next_band;
    next_band.add(call_.a, call_.transpose_a ? Box{depth, band_at(band.end)} : Box{band_at(band.end), depth});
    for (int64_t first = band.begin; first < band.end; first += unit_.tile_rows) {
      const Range strip = band.overlap({first, first + unit_.tile_rows});
      for (int64_t col = 0; col < cols; col += unit_.tile_cols) {
        const Lookahead ahead = (next_band.done() ? next_block : next_band).next(pairs);
        prefetch_results(strip, col, first_block, last_block);
        unit_.multiply({.a = as_pairs(packed_a_ + (first - band.begin) * kPairStride),
                        .b = as_pairs(packed_b_ + col * pairs),
                        .pairs = pairs,
                        .cols = std::min(unit_.tile_cols, cols - col),
                        .sums = sums_ + col,
                        .sums_stride = width_,
                        .ahead = ahead.address != 0 ? ahead.address : reinterpret_cast<intptr_t>(sums_),
                        .ahead_step_bytes = ahead.step_bytes});
      }
      for (int64_t row = strip.begin; row < strip.end; ++row)
        finish_row(sums_ + (row - first) * width_, row, first_block, last_block);
    }
  }

  // Where a row's sums go after a block.
  Row result_row(int64_t row, int64_t col, bool last_block) const {
    if (carried_ == nullptr || last_block) return {call_.c, row, box_.cols.begin + col};
    return Row(carried_ + (row - box_.rows.begin) * width_ + col);
  }

  void prefetch_results(Range rows, int64_t col, bool first_block, bool last_block) const {
    const auto fetch = [&](const Tensor& tensor) {
      const int64_t size = size_of(tensor.dtype);
      auto row = reinterpret_cast<intptr_t>(Row(tensor, rows.begin, box_.cols.begin + col).data());
      for (int64_t left = rows.size(); left > 0; --left, row += tensor.stride * size) {
        for (int64_t offset = 0; offset < unit_.tile_cols * size; offset += kLineBytes)
          __builtin_prefetch(reinterpret_cast<const void*>(row + offset), 0, 2);
      }
    };
    if (carried_ == nullptr || last_block) fetch(call_.c);
    if (first_block && call_.addend && call_.addend.data != call_.c.data) fetch(call_.addend);
  }

  void finish_row(const float* sums, int64_t row, bool first_block, bool last_block) const {
    const int64_t col = box_.cols.begin, cols = box_.cols.size();
    const Row bias = first_block ? Row(call_.bias, 0, col) : Row(nullptr);
    const Row addend = first_block ? Row(call_.addend, row, col) : result_row(row, 0, false);
    const Row result = result_row(row, 0, last_block);
    for_lanes(cols, [&](Lanes at) WEFT_INLINE {
      Floats sum = load(sums + at.first);
      if (bias) sum = hn::Add(sum, bias[at]);
      if (addend) sum = hn::Add(sum, addend[at]);
      result.set(at, sum);
    });
    if (last_block && call_.activated)
      activate_row(call_.activation, result, Row(nullptr), Row(call_.activated, row, col), cols);
  }

  const Bf16Unit& unit_;
  const Matmul& call_;
  Box box_;
  int64_t width_;  // Of the box, in whole tiles.
  float *packed_a_, *untransposed_, *packed_b_, *sums_, *carried_;
};

void run_paired_task(const Bf16Unit& unit, const GemmTask& task, const GemmTask& next, float* scratch) {
  const auto [rows, cols] = task.box;
  const int64_t pieces = PairedBox::carries_apart(unit, *task.call) ? ceil_div(rows.size(), kCarriedRows) : 1;
  unit.acquire();
  for (int64_t piece = 0; piece < pieces; ++piece) {
    PairedBox(unit, *task.call, {part_of(rows.size(), pieces, piece).shifted(rows.begin), cols}, scratch)
        .run(piece + 1 < pieces ? task : next);
  }
  unit.release();
}

}  // namespace

void bf16_gemms(Workers& workers, const Bf16Unit& unit, std::span<const Matmul> calls) {
  const int64_t threads = workers.threads();
  const int64_t block_cols = block_cols_for(unit.block_pairs * int64_t{sizeof(Pair)});
  const auto tasks = cut_gemms(calls, {unit.tile_rows, unit.tile_cols, block_cols}, threads);
  int64_t scratch_floats = 0;
  for (const GemmTask& task : tasks)
    scratch_floats = std::max(scratch_floats, PairedBox::scratch_floats(unit, task));
  workers.run(std::ssize(tasks), scratch_floats, [&](int64_t index, float* scratch) {
    const int64_t next = index + threads;
    run_paired_task(unit, tasks[index], next < std::ssize(tasks) ? tasks[next] : GemmTask{}, scratch);
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
