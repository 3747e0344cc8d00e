// Weights in NF4 (Dettmers et al., "QLoRA", 2023). ops.hpp has the rules of all ops.
#pragma once

#include <array>

#include "core/tensor.hpp"

namespace weft::inline core {

constexpr int kNf4Block = 64;  // The weights that share a scale.
constexpr std::array<float, 16> kNf4Values{-1.0F,
                                           -0.6961928009986877F,
                                           -0.5250730514526367F,
                                           -0.39491748809814453F,
                                           -0.28444138169288635F,
                                           -0.18477343022823334F,
                                           -0.09105003625154495F,
                                           0.0F,
                                           0.07958029955625534F,
                                           0.16093020141124725F,
                                           0.24611230194568634F,
                                           0.33791524171829224F,
                                           0.44070982933044434F,
                                           0.5626170039176941F,
                                           0.7229568362236023F,
                                           1.0F};

// Blocks run through the whole matrix, so a row of a shard may start anywhere in one. A packed row is, in
// 32-bit words: that place in its first block, the fp32 scale of each block that it can touch, and the codes,
// eight to a word from the low bits.
constexpr int64_t nf4_first_code_word(int64_t cols) { return 2 + (cols + kNf4Block - 2) / kNf4Block; }
constexpr int64_t nf4_row_words(int64_t cols) { return nf4_first_code_word(cols) + (cols + 7) / 8; }

// y = scale·kNf4Values[code]
struct DequantizeNf4 {
  Tensor packed;  // i32 [rows, nf4_row_words(cols)]
  Tensor y;       // T [rows, cols]

  int64_t bytes() const { return bytes_in(packed, y); }
};

}  // namespace weft::inline core
