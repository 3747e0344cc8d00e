// The products on which the hand-written kernels have been measured to beat cuBLASLt. `train.gemm = auto`
// reads this table and never a clock, so that a run repeats bit for bit.
#pragma once

#include <span>

#include "core/kernels.hpp"
#include "core/range.hpp"

namespace weft::cuda {

struct GemmWin {
  int architecture = 0;       // 80 for sm_80.
  DType dtype = DType::bf16;  // Of a and b.
  bool transpose_a = false;
  bool transpose_b = false;
  Range m, n, k;  // Half open.
};

std::span<const GemmWin> measured_gemm_wins();

// Whether a row of `table` covers the call. Rows speak only for operands whose rows start on 16 bytes.
bool hand_written_wins(std::span<const GemmWin> table, int architecture, const Matmul& call);

}  // namespace weft::cuda
