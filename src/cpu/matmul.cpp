// GEMMs, after Goto and van de Geijn (2008). Each task owns a box of c and shares nothing. It packs
// a block of b, which stays in the L2 cache, and sweeps strips of a past it.
#include <algorithm>
#include <cstring>
#include <vector>

#include "cpu/dispatch.hpp"
#include "cpu/gemm_tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/matmul.cpp"
#include <hwy/foreach_target.h>

#include "cpu/math-inl.hpp"
#include "cpu/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockDepth = 384;
constexpr DepthBlocks kDepthBlocks{kBlockDepth, 16};
// Rows of a that are packed at once; whole cache lines if transposed.
constexpr int64_t kBandRows = 8 * kTileRows;
constexpr int64_t kStagedRows = 8 * kBandRows;

// Its sums are needed only after the multiplications.
HWY_INLINE void prefetch_tile(const float* c, int64_t stride) {
  auto row = reinterpret_cast<intptr_t>(c);
#pragma GCC unroll 6
  for (int r = 0; r < kTileRows; ++r, row += stride * int64_t{sizeof(float)}) {
#pragma GCC unroll 4
    for (int64_t offset = 0; offset < kTileCols * int64_t{sizeof(float)}; offset += kLineBytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(row + offset), 0, 2);
    }
  }
}

// Packing reads short pieces of distant rows, which the processor's own prefetchers do not foresee.
HWY_INLINE void prefetch_later_row(const Tensor& tensor, const Row& row, int64_t cols) {
  constexpr int64_t kBytesInFlight = 4096;
  const int64_t size = size_of(tensor.dtype), bytes = cols * size;
  const intptr_t later =
      reinterpret_cast<intptr_t>(row.data()) + ceil_div(kBytesInFlight, bytes) * tensor.stride * size;
  for (int64_t offset = 0; offset < bytes; offset += kLineBytes)
    __builtin_prefetch(reinterpret_cast<const void*>(later + offset), 0, 2);
}

// One box of c, no wider than a block.
class BoxGemm {
 public:
  // The tiles cannot sum into c itself if it has 16 bits, or if the box ends inside a vector.
  static bool needs_stage(const Tensor& c, int64_t cols) {
    return c.dtype != DType::fp32 || cols % kLanes != 0;
  }

  static int64_t scratch_floats(const Matmul& call, const Box& box) {
    const int64_t cols = box.cols.size();
    const int64_t stage_rows = needs_stage(call.c, cols) ? std::min(kStagedRows, box.rows.size()) : 0;
    return kBandRows * kBlockDepth +
           (1 + std::min(call.depth(), kBlockDepth) + stage_rows) * round_up(cols, kTileCols);
  }

  BoxGemm(const Matmul& call, const Box& box, float* scratch)
      : call_(call),
        box_(box),
        width_(round_up(box.cols.size(), kTileCols)),
        packed_a_(scratch),
        bias_(packed_a_ + kBandRows * kBlockDepth),
        packed_b_(bias_ + width_),
        stage_(needs_stage(call.c, box.cols.size()) ? packed_b_ + std::min(call.depth(), kBlockDepth) * width_
                                                    : nullptr) {}

  // `next` is what this thread will probably have next.
  void run(const GemmTask& next) const {
    if (call_.bias) widen_row(Row(call_.bias, 0, box_.cols.begin), bias_, box_.cols.size());
    if (stage_ != nullptr && call_.addend) widen_box(call_.addend, box_, stage_, width_);
    const int64_t blocks = kDepthBlocks.count(call_);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range depth = kDepthBlocks.at(call_, block);
      const bool last = block == blocks - 1;
      pack_b(depth);
      const BoxOfB ahead = kDepthBlocks.b_after({&call_, box_}, block, next);
      Prefetcher next_block;
      next_block.add(*ahead.b, ahead.box);
      for (int64_t row = box_.rows.begin; row < box_.rows.end; row += kBandRows) {
        multiply_band(band_at(row), depth, block == 0, last, next_block);
      }
    }
  }

 private:
  Range band_at(int64_t row) const { return box_.rows.overlap({row, row + kBandRows}); }
  Box box_of_a(Range rows, Range depth) const {
    return call_.transpose_a ? Box{depth, rows} : Box{rows, depth};
  }

  // Into panels of [depth, kTileCols].
  void pack_b(Range depth) const {
    const int64_t cols = box_.cols.size();
    const auto place = [&](int64_t col) {
      return packed_b_ + col / kTileCols * kTileCols * depth.size() + col % kTileCols;
    };
    if (!call_.transpose_b) {
      for (int64_t p = 0; p < depth.size(); ++p) {
        const Row from(call_.b, depth.begin + p, box_.cols.begin);
        prefetch_later_row(call_.b, from, cols);
        for_lanes(cols, [&](Lanes at) WEFT_INLINE { store(from[at], place(at.first) + p * kTileCols); });
      }
      return;
    }
    for (int64_t col = 0; col < cols; col += kLanes) {
      const Range rows = Range{col, std::min(cols, col + kLanes)}.shifted(box_.cols.begin);
      if (call_.b.dtype == DType::fp32 && rows.size() == kLanes) {
        const float* from = call_.b.as<float>() + rows.begin * call_.b.stride + depth.begin;
        transpose(from, call_.b.stride, kLanes, depth.size(), place(col), kTileCols);
      } else {
        std::fill(packed_a_ + rows.size() * kBlockDepth, packed_a_ + kLanes * kBlockDepth, 0.0F);
        widen_box(call_.b, {rows, depth}, packed_a_, kBlockDepth);
        transpose(packed_a_, kBlockDepth, kLanes, depth.size(), place(col), kTileCols);
      }
    }
  }

  // Points `product` at the band's first strip, and returns the distance to the next.
  int64_t prepare_a(Range rows, Range depth, Product& product) const {
    const Tensor& a = call_.a;
    product.a = packed_a_;
    if (call_.transpose_a) {
      pack_transposed_a(rows, depth);
      product.a_row_step = 1;
      product.a_depth_step = kTileRows;
      return kTileRows * depth.size();
    }
    if (a.dtype == DType::fp32) {
      product.a = a.as<float>() + rows.begin * a.stride + depth.begin;
      product.a_row_step = a.stride;
    } else {
      widen_box(a, {rows, depth}, packed_a_, kBlockDepth);
      product.a_row_step = kBlockDepth;
    }
    return kTileRows * product.a_row_step;
  }

  // Into strips of [depth, kTileRows].
  void pack_transposed_a(Range rows, Range depth) const {
    const bool in_place = call_.a.dtype == DType::fp32 && rows.size() == kBandRows;
    const int64_t strip_floats = kTileRows * depth.size();
    float widened[kBandRows] = {};
    for (int64_t p = 0; p < depth.size(); ++p) {
      const Row row(call_.a, depth.begin + p, rows.begin);
      prefetch_later_row(call_.a, row, kBandRows);
      if (!in_place) widen_row(row, widened, rows.size());
      const float* from = in_place ? reinterpret_cast<const float*>(row.data()) : widened;
      float* to = packed_a_ + p * kTileRows;
#pragma GCC unroll 8
      for (int64_t first = 0; first < kBandRows; first += kTileRows, to += strip_floats) {
        std::memcpy(to, from + first, kTileRows * sizeof(float));
      }
    }
  }

  // Points `product` at the sums of a strip, and at what is added to them.
  void prepare_c(int64_t row, bool first_block, Product& product) const {
    product.c = stage_ != nullptr ? stage_ + (row - box_.rows.begin) * width_
                                  : call_.c.as<float>() + row * call_.c.stride + box_.cols.begin;
    product.c_stride = stage_ != nullptr ? width_ : call_.c.stride;
    product.addend = product.c;
    product.addend_stride = product.c_stride;
    product.bias = first_block && call_.bias ? bias_ : nullptr;
    if (first_block && (stage_ == nullptr || !call_.addend)) {
      product.addend = reinterpret_cast<const float*>(Row(call_.addend, row, box_.cols.begin).data());
      product.addend_stride = call_.addend.stride;
    }
  }

  void multiply_band(Range band, Range depth, bool first_block, bool last_block,
                     Prefetcher& next_block) const {
    const int64_t cols = box_.cols.size();
    Product product{.depth = depth.size()};
    const int64_t strip_step = prepare_a(band, depth, product);
    Prefetcher next_band;
    next_band.add(call_.a, box_of_a(band_at(band.end), depth));
    for (int64_t row = band.begin; row < band.end; row += kTileRows, product.a += strip_step) {
      const int64_t rows = std::min(kTileRows, band.end - row);
      prepare_c(row, first_block, product);
      product.b = packed_b_;
      for (int64_t col = 0; col < cols; col += kTileCols) {
        product.ahead = (next_band.done() ? next_block : next_band).next(depth.size());
        prefetch_tile(product.c, product.c_stride);
        multiply_tile(product, rows, std::min(kTileCols, cols - col));
        product.b += kTileCols * depth.size();
        product.c += kTileCols;
        if (product.addend != nullptr) product.addend += kTileCols;
        if (product.bias != nullptr) product.bias += kTileCols;
      }
      if (last_block) finish({row, row + rows});
    }
  }

  // Rounds and activates finished rows while they are in the cache.
  void finish(Range rows) const {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Row c(call_.c, row, box_.cols.begin), activated(call_.activated, row, box_.cols.begin);
      if (stage_ != nullptr) copy_row(Row(stage_ + (row - box_.rows.begin) * width_), c, box_.cols.size());
      if (activated) activate_row(call_.activation, c, Row(nullptr), activated, box_.cols.size());
    }
  }

  const Matmul& call_;
  Box box_;
  int64_t width_;  // Of the box, in whole tiles.
  float *packed_a_, *bias_, *packed_b_, *stage_;
};

void run_task(const GemmTask& task, const GemmTask& next, float* scratch) {
  const auto [rows, cols] = task.box;
  const int64_t pieces =
      BoxGemm::needs_stage(task.call->c, cols.size()) ? ceil_div(rows.size(), kStagedRows) : 1;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    BoxGemm(*task.call, {part_of(rows.size(), pieces, piece).shifted(rows.begin), cols}, scratch)
        .run(piece + 1 < pieces ? task : next);
  }
}

template <int... kShapes>
constexpr auto tile_shapes(std::integer_sequence<int, kShapes...> /*shapes*/) {
  return std::array{&multiply_registers<kShapes / kTileVectors + 1, kShapes % kTileVectors + 1>...};
}

}  // namespace

void multiply_tile(const Product& product, int64_t rows, int64_t cols) {
  static constexpr auto kShapes = tile_shapes(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  kShapes[(rows - 1) * kTileVectors + (cols - 1) / kLanes](product);
}

void gemms(Workers& workers, std::span<const Matmul> calls) {
  const int64_t threads = workers.threads();
  const auto tasks =
      cut_gemms(calls, {kTileRows, kTileCols, block_cols_for(kBlockDepth * sizeof(float))}, threads);
  int64_t scratch_floats = 0;
  for (const auto& [call, box] : tasks)
    scratch_floats = std::max(scratch_floats, BoxGemm::scratch_floats(*call, box));
  workers.run(std::ssize(tasks), scratch_floats, [&](int64_t index, float* scratch) {
    const int64_t next = index + threads;
    run_task(tasks[index], next < std::ssize(tasks) ? tasks[next] : GemmTask{}, scratch);
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
