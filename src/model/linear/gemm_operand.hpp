// An activation, or its gradient, as the GEMMs of a `Weight` take it.
#pragma once

#include <utility>

#include "core/ops/fp8.hpp"

namespace weft::model {

struct GemmOperand {
  Tensor values;  // T [tokens, features]. After `for_wgrad` it may be absent, and have only its shape.
  // In FP8, for fprop or dgrad, and for wgrad. A GEMM makes the one that it needs if that is absent.
  // An activation's `transposed` comes with `plain.scales`, which show the tokens that are all zeros.
  Fp8Matrix plain, transposed;

  // Implicit, since outside FP8 there is nothing more to it.
  GemmOperand(Tensor x = {}) : values(std::move(x)) {}

  explicit operator bool() const { return values || transposed; }
  int64_t tokens() const { return values.rows; }

  // Some of its tokens, for fprop or dgrad.
  GemmOperand slice_rows(Range rows) const {
    if (rows.size() == tokens()) return *this;
    return values.slice_rows(rows);
  }
  // The least that wgrad needs, which in FP8 is half of the bytes.
  GemmOperand for_wgrad() const {
    if (!transposed) return values;
    GemmOperand kept(Tensor::borrow(nullptr, values.dtype, values.rows, values.cols));
    kept.plain.scales = plain.scales;
    kept.transposed = transposed;
    return kept;
  }
};

// The GEMMs that an operand is prepared for.
struct Uses {
  bool now = true;  // fprop of an activation, or dgrad of a gradient.
  bool wgrad = false;
};

}  // namespace weft::model
