// Causal attention of one head over one document, forward and backward, in float64.
#pragma once

#include <cstdint>

namespace weft::test {

// Each is [tokens, head_dim], with `stride` elements from row to row. lse is [tokens, 1], with `lse_stride`.
struct ExactAttention {
  int64_t tokens, head_dim, stride, lse_stride;
  const float *q, *k, *v, *dout;
  float *out, *lse, *dq, *dk, *dv;

  void compute() const;
};

}  // namespace weft::test
