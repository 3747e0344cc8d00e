#include "core/ops/gemm.hpp"

namespace weft::inline core {

std::vector<Matmul> GroupedMatmul::of_busy_experts(std::span<const int32_t> bounds) const {
  const bool idle_ones_write = all.transpose_a && all.addend.data != all.c.data;
  std::vector<Matmul> calls;
  for (int64_t expert = 0; expert < experts(); ++expert) {
    const Range rows{bounds[expert], bounds[expert + 1]};
    if (rows.empty() && !idle_ones_write) continue;
    const auto block = [&](const Tensor& x) { return x.slice_rows(part_of(x.rows, experts(), expert)); };
    const auto output = [&](const Tensor& x) { return all.transpose_a ? block(x) : x.slice_rows(rows); };
    calls.push_back({.a = all.a.slice_rows(rows),
                     .b = all.transpose_a ? all.b.slice_rows(rows) : block(all.b),
                     .c = output(all.c),
                     .transpose_a = all.transpose_a,
                     .transpose_b = all.transpose_b,
                     .addend = all.addend ? output(all.addend) : Tensor{}});
  }
  return calls;
}

}  // namespace weft::inline core
