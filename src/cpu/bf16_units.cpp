#include "cpu/bf16_units.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/log.hpp"
#include "core/dtype.hpp"

namespace weft::cpu {
namespace {

// Small whole numbers, whose sums are exact in any order and with any rounding.
float probe_a(int64_t row, int64_t depth) { return static_cast<float>((row * 7 + depth * 3) % 37 - 18); }
float probe_b(int64_t depth, int64_t col) { return static_cast<float>((depth * 5 + col * 11) % 67 - 33); }

Pair pair_of(float first, float second) { return Pair{to_bf16(first)} | Pair{to_bf16(second)} << 16; }

bool multiplies_correctly(const Bf16Unit& unit) {
  constexpr int64_t kPairs = 32;
  const int64_t rows = unit.tile_rows, cols = unit.tile_cols;
  std::vector<Pair> a(rows * kPairStride), b(kPairs * cols);
  for (int64_t p = 0; p < kPairs; ++p) {
    for (int64_t row = 0; row < rows; ++row)
      a[row * kPairStride + p] = pair_of(probe_a(row, 2 * p), probe_a(row, 2 * p + 1));
    for (int64_t col = 0; col < cols; ++col)
      b[p * cols + col] = pair_of(probe_b(2 * p, col), probe_b(2 * p + 1, col));
  }
  std::vector<float> sums(rows * cols, NAN);
  unit.acquire();
  unit.multiply({.a = a.data(),
                 .b = b.data(),
                 .pairs = kPairs,
                 .cols = cols,
                 .sums = sums.data(),
                 .sums_stride = cols});
  unit.release();
  for (int64_t i = 0; i < rows * cols; ++i) {
    float expected = 0;
    for (int64_t depth = 0; depth < 2 * kPairs; ++depth)
      expected += probe_a(i / cols, depth) * probe_b(depth, i % cols);
    if (sums[i] != expected) return false;
  }
  return true;
}

}  // namespace

#if !defined(__x86_64__) && !defined(__aarch64__)
std::vector<Bf16Unit> offered_bf16_units() { return {}; }
#endif

std::vector<Bf16Unit> sound_bf16_units(std::vector<Bf16Unit> units) {
  std::erase_if(units, [](const Bf16Unit& unit) {
    if (multiplies_correctly(unit)) return false;
    log_line(fmt::format(
        "warning: this processor's {} instructions got a test GEMM wrong, so bf16 will run without them",
        unit.name));
    return true;
  });
  return units;
}

const std::vector<Bf16Unit>& bf16_units() {
  static const std::vector<Bf16Unit> units = sound_bf16_units(offered_bf16_units());
  return units;
}

}  // namespace weft::cpu
