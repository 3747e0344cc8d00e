#include "core/ops/gemm.hpp"

namespace weft::inline core {

Matmul GroupedMatmul::of_expert(int64_t expert) const {
  const auto tokens = [&](const Tensor& x) { return x.slice_rows({offsets[expert], offsets[expert + 1]}); };
  const auto block = [&](const Tensor& x) { return x.slice_rows(part_of(x.rows, experts(), expert)); };
  const auto output = [&](const Tensor& x) { return all.transpose_a ? block(x) : tokens(x); };
  return {.a = tokens(all.a),
          .b = all.transpose_a ? tokens(all.b) : block(all.b),
          .c = output(all.c),
          .transpose_a = all.transpose_a,
          .transpose_b = all.transpose_b,
          .addend = all.addend ? output(all.addend) : Tensor{}};
}

std::vector<Matmul> GroupedMatmul::of_busy_experts() const {
  const bool idle_ones_write = all.transpose_a && all.addend.data != all.c.data;
  std::vector<Matmul> calls;
  for (int64_t expert = 0; expert < experts(); ++expert) {
    if (idle_ones_write || offsets[expert] < offsets[expert + 1]) calls.push_back(of_expert(expert));
  }
  return calls;
}

}  // namespace weft::inline core
