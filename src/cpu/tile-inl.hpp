// The register tile that does the multiply-adds of both GEMMs and attention, and the transposition
// that lays out its operands.
#if defined(WEFT_CPU_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CPU_TILE_INL
#undef WEFT_CPU_TILE_INL
#else
#define WEFT_CPU_TILE_INL
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

// The sums take 24 of 32 registers, or 12 of 16; the rest hold a row of b and an element of a.
constexpr int64_t kTileRows = 6;
constexpr int64_t kTileVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kTileCols = kTileVectors * kLanes;
constexpr int64_t kLineBytes = 64;

// Cache lines that a tile asks for while it multiplies, one for every kDepthPerLine of depth. Asked for all
// at once, they would stall it.
struct Lookahead {
  intptr_t address = 0;  // None if 0.
  int64_t step_bytes = 0;
};
constexpr int64_t kDepthPerLine = 4;

// The cache lines of a box.
struct Lines {
  static Lines of(const Tensor& tensor, const Box& box) {
    const auto first = reinterpret_cast<intptr_t>(Row(tensor, box.rows.begin, box.cols.begin).data());
    const int64_t size = size_of(tensor.dtype), skew = first % kLineBytes;
    return {first - skew, tensor.stride * size, box.cols.size() * size + skew, box.rows.size()};
  }

  intptr_t first;
  int64_t stride_bytes, row_bytes, rows;
};

// Deals out the cache lines of a few boxes to the tiles that run before the boxes are needed.
class Prefetcher {
 public:
  void add(const Tensor& tensor, const Box& box) {
    if (!box.rows.empty() && !box.cols.empty()) boxes_.at(count_++) = Lines::of(tensor, box);
  }

  bool done() const { return count_ == 0; }

  // One line from each of the next few rows.
  HWY_INLINE Lookahead next(int64_t depth) {
    if (done()) return {};
    Lines& box = boxes_[count_ - 1];
    const Lookahead ahead{box.first + offset_bytes_, box.stride_bytes};
    offset_bytes_ += kLineBytes;
    if (offset_bytes_ >= box.row_bytes) {
      offset_bytes_ = 0;
      box.first += depth / kDepthPerLine * box.stride_bytes;
      box.rows -= depth / kDepthPerLine;
      if (box.rows <= 0) --count_;
    }
    return ahead;
  }

 private:
  std::array<Lines, 4> boxes_{};
  size_t count_ = 0;
  int64_t offset_bytes_ = 0;
};

// c = a·b + bias + addend, all in fp32. Rows of b, c, bias and addend are used in whole vectors.
struct Product {
  const float* a = nullptr;  // Element (i, p) is a[i·a_row_step + p·a_depth_step].
  int64_t a_row_step = 0;
  int64_t a_depth_step = 1;
  const float* b = nullptr;
  int64_t b_stride = kTileCols;
  int64_t depth = 0;
  float* c = nullptr;
  int64_t c_stride = kTileCols;
  const float* addend = nullptr;  // optional; it may be c
  int64_t addend_stride = kTileCols;
  const float* bias = nullptr;  // optional
  Lookahead ahead;
};

// Calls `prefetch` once for every kPace of depth.
template <int kRows, int kVectors, int kPace>
HWY_INLINE void multiply_prefetching(const Product& product, const auto& prefetch) {
  Floats sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);

  const float* a = product.a;
  const float* b = product.b;
  const int64_t a_row_step = product.a_row_step, a_depth_step = product.a_depth_step;
  const int64_t b_stride = product.b_stride;
  const auto step = [&]() WEFT_INLINE {
    Floats b_row[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) b_row[v] = load(b + v * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Floats factor = splat(a[r * a_row_step]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, b_row[v], sums[r][v]);
    }
    a += a_depth_step;
    b += b_stride;
  };
  int64_t left = product.depth;
  // Narrow and short tiles are too rare to be worth the code.
  if constexpr (kVectors == kTileVectors && kRows >= 4) {
    for (; left >= kPace; left -= kPace) {
      prefetch();
#pragma GCC unroll 4
      for (int i = 0; i < kPace; ++i) step();
    }
  }
  for (; left > 0; --left) step();

  const auto add = [&](const float* term, int64_t stride) WEFT_INLINE {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r, term += stride) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Add(sums[r][v], load(term + v * kLanes));
    }
  };
  if (product.bias != nullptr) add(product.bias, 0);
  if (product.addend != nullptr) add(product.addend, product.addend_stride);
  float* c = product.c;
  const int64_t c_stride = product.c_stride;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r, c += c_stride) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) store(sums[r][v], c + v * kLanes);
  }
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_registers(const Product& product) {
  intptr_t line = product.ahead.address != 0 ? product.ahead.address : reinterpret_cast<intptr_t>(product.b);
  const int64_t line_step = product.ahead.step_bytes;
  multiply_prefetching<kRows, kVectors, kDepthPerLine>(product, [&]() WEFT_INLINE {
    __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    line += line_step;
  });
}

// Up to kTileRows by kTileCols. It is compiled once, with the GEMM.
void multiply_tile(const Product& product, int64_t rows, int64_t cols);

#if HWY_TARGET != HWY_SCALAR
// Four floats from every fourth row, one group in each 128-bit block.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    constexpr hn::Half<Tag> kHalf;
    return hn::Combine(tag, load_quads(kHalf, from + hn::MaxLanes(kHalf) * stride, stride),
                       load_quads(kHalf, from, stride));
  }
}

// Turns kLanes rows of four floats into four vectors.
HWY_INLINE void transpose_quads(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const Floats r0 = load_quads(kF32, from, from_stride),
               r1 = load_quads(kF32, from + from_stride, from_stride);
  const Floats r2 = load_quads(kF32, from + 2 * from_stride, from_stride);
  const Floats r3 = load_quads(kF32, from + 3 * from_stride, from_stride);
  const Floats low02 = hn::InterleaveLower(kF32, r0, r2), high02 = hn::InterleaveUpper(kF32, r0, r2);
  const Floats low13 = hn::InterleaveLower(kF32, r1, r3), high13 = hn::InterleaveUpper(kF32, r1, r3);
  store(hn::InterleaveLower(kF32, low02, low13), to);
  store(hn::InterleaveUpper(kF32, low02, low13), to + to_stride);
  store(hn::InterleaveLower(kF32, high02, high13), to + 2 * to_stride);
  store(hn::InterleaveUpper(kF32, high02, high13), to + 3 * to_stride);
}
#endif

// to[c, r] = from[r, c], where `from` is [rows, cols].
inline void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t cols, float* to,
                      int64_t to_stride) {
  for (int64_t first = 0; first < rows; first += kLanes) {
    const int64_t last = std::min(rows, first + kLanes);
    int64_t col = 0;
#if HWY_TARGET != HWY_SCALAR
    for (; last - first == kLanes && col + 4 <= cols; col += 4) {
      transpose_quads(from + first * from_stride + col, from_stride, to + col * to_stride + first, to_stride);
    }
#endif
    for (; col < cols; ++col) {
      for (int64_t row = first; row < last; ++row) to[col * to_stride + row] = from[row * from_stride + col];
    }
  }
}

// Copies a box of any float type to fp32 rows, each filled up with zeros to a whole vector.
inline void widen_box(const Tensor& from, const Box& box, float* to, int64_t to_stride) {
  for (int64_t row = box.rows.begin; row < box.rows.end; ++row, to += to_stride) {
    widen_row(Row(from, row, box.cols.begin), to, box.cols.size());
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
