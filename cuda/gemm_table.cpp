#include "cuda/gemm_table.hpp"

#include <algorithm>
#include <vector>

#include "cuda/kernels/matmul_plan.hpp"

namespace weft::cuda {

std::span<const GemmWin> measured_gemm_wins() {
  // A row needs figures from `weft bench` on a real card, and none has been measured. Rows look like this:
  //   {80, DType::bf16, false, true, {4096, 16385}, {768, 3073}, {768, 1025}},  // card, cuBLAS version,
  //   ratio
  static const std::vector<GemmWin> wins{};
  return wins;
}

bool hand_written_wins(std::span<const GemmWin> table, int architecture, const Matmul& call) {
  if (!has_aligned_rows(call.a) || !has_aligned_rows(call.b) || !has_aligned_rows(call.c)) return false;
  return std::ranges::any_of(table, [&](const GemmWin& win) {
    return win.architecture == architecture && win.dtype == call.a.dtype &&
           win.transpose_a == call.transpose_a && win.transpose_b == call.transpose_b &&
           win.m.contains(call.c.rows) && win.n.contains(call.c.cols) && win.k.contains(call.depth());
  });
}

}  // namespace weft::cuda
