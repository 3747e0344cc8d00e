// Multiplies in the accumulators' own layout, so that they are never rearranged. Lane 4g + t of register
// 4j + 2h + p has row g + 8h of its warp's 16, and column 8j + 2t + p.
#include "hopper/wgmma_product.hpp"

#include <algorithm>
#include <cstring>

#include "floats.hpp"
#include "fp8.hpp"
#include "machine.hpp"

namespace weft::gpusim::ptx {
namespace {

constexpr u32 depth = 16;

using Line = u16 __attribute__((vector_size(16)));
using EightLanes [[gnu::may_alias]] = float __attribute__((vector_size(32), aligned(32)));

// Three rounds of interleaving transpose eight lines.
void transpose_core(Line* lines) {
  for (u32 round = 0; round < 3; ++round) {
    Line mixed[8];
    for (u32 i = 0; i < 4; ++i) {
      mixed[2 * i] = __builtin_shufflevector(lines[i], lines[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[2 * i + 1] = __builtin_shufflevector(lines[i], lines[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
    for (u32 i = 0; i < 8; ++i) lines[i] = mixed[i];
  }
}

template <float (*widen_element)(u32)>
void widen_strip(const Strip& strip, bool k_major, EightLanes (&by_k)[depth]) {
  Line lines[depth];
  std::memcpy(lines, strip.lines, sizeof lines);
  if (k_major) {
    transpose_core(lines);
    transpose_core(lines + 8);
  }
  u16 elements[depth * 8];
  std::memcpy(elements, lines, sizeof elements);
  auto* const floats = reinterpret_cast<Aliased<float>::Value*>(by_k);
  for (u32 i = 0; i < depth * 8; ++i) floats[i] = widen_element(elements[i]);
}

// Small matrices leave most of a tile zero, and such products can be skipped unless they meet a NaN or
// infinity.
enum class Contents : u8 { zeros, finite, other };

Contents contents_of(const Strip& strip, Type type) {
  std::int16_t elements[depth * 8];
  std::memcpy(elements, strip.lines, sizeof elements);
  std::int16_t largest = 0;
  for (const std::int16_t element : elements) largest = std::max<std::int16_t>(largest, element & 0x7FFF);
  return largest == 0                                 ? Contents::zeros
         : largest < (type == bf16 ? 0x7F80 : 0x7C00) ? Contents::finite
                                                      : Contents::other;
}

bool adds_nothing(Contents a, Contents b) {
  return std::min(a, b) == Contents::zeros && std::max(a, b) != Contents::other;
}

// Two registers, of four vectors each: enough independent sums to keep the multipliers busy.
void accumulate_8x8(const EightLanes (&a)[depth][4], const EightLanes (&b)[depth][2], EightLanes* even,
                    EightLanes* odd) {
  EightLanes sums[2][4];
  for (u32 i = 0; i < 4; ++i) sums[0][i] = even[i], sums[1][i] = odd[i];
#pragma GCC unroll 4
  for (u32 k = 0; k < depth; ++k) {
    for (u32 i = 0; i < 4; ++i) {
      sums[0][i] += a[k][i] * b[k][0];
      sums[1][i] += a[k][i] * b[k][1];
    }
  }
  for (u32 i = 0; i < 4; ++i) even[i] = sums[0][i], odd[i] = sums[1][i];
}

template <float (*widen_element)(u32)>
void accumulate_all(const WgmmaProduct& product) {
  EightLanes by_k[depth];
  EightLanes a[8][depth][4];  // each row's element in its four lanes
  Contents a_contents[8];
  for (u32 strip = 0; strip < 8; ++strip) {
    a_contents[strip] = contents_of(product.a[strip], product.type);
    widen_strip<widen_element>(product.a[strip], product.form.a_is_k_major, by_k);
    for (u32 k = 0; k < depth; ++k) {
      const EightLanes rows = by_k[k] * product.scale;
      a[strip][k][0] = __builtin_shufflevector(rows, rows, 0, 0, 0, 0, 1, 1, 1, 1);
      a[strip][k][1] = __builtin_shufflevector(rows, rows, 2, 2, 2, 2, 3, 3, 3, 3);
      a[strip][k][2] = __builtin_shufflevector(rows, rows, 4, 4, 4, 4, 5, 5, 5, 5);
      a[strip][k][3] = __builtin_shufflevector(rows, rows, 6, 6, 6, 6, 7, 7, 7, 7);
    }
  }
  const Contents worst_of_a = std::ranges::max(a_contents);
  for (u32 j = 0; j < product.b.size(); ++j) {
    const Contents b_contents = contents_of(product.b[j], product.type);
    if (adds_nothing(worst_of_a, b_contents)) continue;
    widen_strip<widen_element>(product.b[j], product.form.b_is_k_major, by_k);
    EightLanes b[depth][2];
    for (u32 k = 0; k < depth; ++k) {
      b[k][0] = __builtin_shufflevector(by_k[k], by_k[k], 0, 2, 4, 6, 0, 2, 4, 6);
      b[k][1] = __builtin_shufflevector(by_k[k], by_k[k], 1, 3, 5, 7, 1, 3, 5, 7);
    }
    for (u32 strip = 0; strip < 8; ++strip) {
      if (adds_nothing(a_contents[strip], b_contents)) continue;
      const auto sums = [&](u32 p) {
        return reinterpret_cast<EightLanes*>(product.registers[strip / 2] +
                                             product.form.accumulators[4 * j + strip % 2 * 2 + p].offset);
      };
      accumulate_8x8(a[strip], b, sums(0), sums(1));
    }
  }
}

void accumulate_in_type(const WgmmaProduct& product) {
  product.type == bf16 ? accumulate_all<widen_bf16>(product) : accumulate_all<widen_f16>(product);
}

// One core matrix of each e4m3 strip, which is 16 deep, as a whole strip of bf16.
void widen_to_bf16(std::span<const Strip> from, u32 core, Strip* to) {
  for (const Strip& strip : from) {
    const auto* bytes = reinterpret_cast<const u8*>(strip.lines[8 * core]);
    for (u32 i = 0; i < 8 * depth; ++i)
      to->lines[i % depth / 8 * 8 + i / depth][i % 8] = std::bit_cast<u32>(widen_e4m3(bytes[i])) >> 16U;
    ++to;
  }
}

}  // namespace

void accumulate(const WgmmaProduct& product) {
  static const auto fastest = vectorised<accumulate_in_type>();
  if (!product.form.is_e4m3) return fastest(product);
  std::array<Strip, 8> a;
  std::array<Strip, most_strips> b;
  for (u32 core = 0; core < 2; ++core) {
    widen_to_bf16(product.a, core, a.data());
    widen_to_bf16(product.b, core, b.data());
    fastest({product.form, bf16, a, std::span(b).first(product.b.size()), product.scale, product.registers});
  }
  for (u32* registers : product.registers) {
    for (const Operand& sum : product.form.accumulators) {
      for (u32& bits : std::span(registers + sum.offset, warp_size))
        bits = std::bit_cast<u32>(cut_to_fp8_sum(std::bit_cast<float>(bits)));
    }
  }
}

}  // namespace weft::gpusim::ptx
