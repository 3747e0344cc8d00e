// Rounding to e4m3 and back. With these a CPU emulates FP8, so that every layout can be tested without a
// card.
#include <algorithm>
#include <array>
#include <cstring>

#include "core/e4m3.hpp"
#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantize.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// Loops over one unit have a fixed length and no aliases, so the compiler turns them into vector code.
using Halves = std::array<uint16_t, kFp8Unit>;
using Codes = std::array<uint8_t, kFp8Unit>;
using Factors = std::array<float, kFp8Unit>;

template <class Unit>
HWY_INLINE Unit unit_at(const Tensor& x, int64_t row, int64_t col) {
  Unit unit;
  std::memcpy(unit.data(), x.as<typename Unit::value_type>() + row * x.stride + col, sizeof unit);
  return unit;
}

HWY_INLINE void raise_to(Halves& largest, const Halves& values) {
  for (size_t i = 0; i < kFp8Unit; ++i) largest[i] = std::max<uint16_t>(largest[i], values[i] & 0x7fffU);
}

HWY_INLINE Codes rounded(const Halves& values, const Factors& factors) {
  Codes codes;
  for (size_t i = 0; i < kFp8Unit; ++i)
    codes[i] = static_cast<uint8_t>(to_e4m3(from_bf16(values[i]) * factors[i]));
  return codes;
}

void quantize_row(const Tensor& x, int64_t row, const Fp8Matrix& to) {
  Halves largest{};
  for (int64_t col = 0; col < x.cols; col += kFp8Unit) raise_to(largest, unit_at<Halves>(x, row, col));
  const float scale = to.scales.as<float>()[row] = float_from(e4m3_scale_bits(std::ranges::max(largest)));
  if (!to.values) return;
  Factors factors;
  factors.fill(inverse_scale(scale));
  for (int64_t col = 0; col < x.cols; col += kFp8Unit) {
    const Codes codes = rounded(unit_at<Halves>(x, row, col), factors);
    std::memcpy(to.values.data + row * to.values.stride + col, codes.data(), sizeof codes);
  }
}

// One unit of x's columns, over some rows. `to` is [kFp8Unit, those rows and their padding].
void quantize_columns(const Quantize& call, Range rows, int64_t col, const Tensor& to, float* scales) {
  const auto unit_of = [&, partner = call.partner_scales.as<float>()](int64_t row) {
    return partner != nullptr && partner[row] == 0 ? Halves{} : unit_at<Halves>(call.x, row, col);
  };
  Halves largest{};
  for (int64_t row = rows.begin; row < rows.end; ++row) raise_to(largest, unit_of(row));
  Factors factors;
  for (size_t i = 0; i < kFp8Unit; ++i)
    factors[i] = inverse_scale(scales[i] = float_from(e4m3_scale_bits(largest[i])));
  for (int64_t first = 0; first < to.cols; first += kFp8Unit) {
    std::array<Codes, kFp8Unit> square{};
    for (int64_t at = 0; at < std::min(kFp8Unit, rows.size() - first); ++at) {
      const Codes codes = rounded(unit_of(rows.begin + first + at), factors);
      for (size_t i = 0; i < kFp8Unit; ++i) square[i][at] = codes[i];
    }
    for (int64_t i = 0; i < kFp8Unit; ++i)
      std::memcpy(to.data + i * to.stride + first, square[i].data(), kFp8Unit);
  }
}

// An expert's rows of x, and its columns in a transposed copy.
std::pair<Range, Range> places_of(const Tensor& offsets, int64_t expert) {
  const Range rows{offsets.as<int32_t>()[expert], offsets.as<int32_t>()[expert + 1]};
  return {rows, {fp8_expert_start(rows.begin, expert), fp8_expert_start(rows.end, expert + 1)}};
}

HWY_INLINE uint16_t widened(uint8_t code, float scale) {
  return static_cast<uint16_t>(bits_of(from_e4m3(code) * scale) >> 16);
}

}  // namespace

void quantize(Workers& workers, const Quantize& call) {
  const Tensor &x = call.x, &values = call.transposed.values;
  if (call.plain.scales)
    workers.for_rows(x.rows, x.cols, [&](int64_t row) { quantize_row(x, row, call.plain); });
  if (!call.transposed) return;
  const int64_t units = x.cols / kFp8Unit;
  workers.for_rows(call.segments() * units, kFp8Unit * x.rows / call.segments(), [&](int64_t task) {
    const int64_t segment = task / units, col = task % units * kFp8Unit;
    const auto [rows, depth] = call.offsets
                                   ? places_of(call.offsets, segment)
                                   : std::pair{part_of(x.rows, call.blocks, segment), Range{0, values.cols}};
    const Range own = Range{0, kFp8Unit}.shifted(call.offsets ? col : task * kFp8Unit);
    quantize_columns(call, rows, col, values.slice({own, depth}),
                     call.transposed.scales.as<float>() + task * kFp8Unit);
  });
}

void dequantize(Workers& workers, const Dequantize& call) {
  const Tensor &values = call.x.values, &y = call.y;
  const float* scales = call.x.scales.as<float>();
  if (!call.offsets) {
    return workers.for_rows(y.rows, y.cols, [&](int64_t row) {
      for (int64_t col = 0; col < y.cols; col += kFp8Unit) {
        const auto codes = unit_at<Codes>(values, row, col);
        Halves halves;
        for (size_t i = 0; i < kFp8Unit; ++i) halves[i] = widened(codes[i], scales[row]);
        std::memcpy(y.as<uint16_t>() + row * y.stride + col, halves.data(), sizeof halves);
      }
    });
  }
  const int64_t experts = call.offsets.size() - 1;
  workers.for_rows(experts, y.size() / experts, [&](int64_t expert) {
    const auto [rows, depth] = places_of(call.offsets, expert);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const uint8_t* codes = values.as<uint8_t>() + depth.begin + (row - rows.begin);
      for (int64_t col = 0; col < y.cols; ++col)
        y.as<uint16_t>()[row * y.stride + col] =
            widened(codes[col * values.stride], scales[expert * y.cols + col]);
    }
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
