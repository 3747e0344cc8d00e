// LayerNorm and RMSNorm. ops.hpp has the rules of all ops.
#pragma once

#include "core/ops/pointwise.hpp"

namespace weft::inline core {

// For an RMSNorm of rows of which several ranks each have an equal part.
struct SplitNorm {
  Tensor sums;  // optional, fp32 [tokens, groups]: over all the parts
  int parts = 1;
};

// Normalises each run of `width` columns: whole rows, or single heads. LayerNorm if `mean` is given, else
// RMSNorm.
struct Norm {
  Tensor x;       // T [tokens, groups·width]
  Tensor weight;  // T [1, width]
  Tensor bias;    // optional, T [1, width]
  Tensor y;       // as x; it may be x
  Tensor mean;    // optional output, fp32 [tokens, groups]
  Tensor rstd;    // output, fp32 [tokens, groups]
  float epsilon = 0;
  // Optional, for whole rows: if it has an x it runs first, with the bits of a call of its own. Its y is x.
  BiasDropoutAdd sum;
  // Optional, for heads: if it has an x it runs last, with the bits of a call of its own. Its x is y.
  Rope rope;
  float weight_offset = 0;  // The gain is weight + this.
  SplitNorm split;          // Its sums are of x².

  int64_t bytes() const { return y.bytes() + (sum.x ? sum.bytes() : x.bytes()) + rope.table_bytes(); }
};

struct NormBackward {
  Tensor x, weight, mean, rstd;  // as in the forward pass
  Tensor dy;                     // as x
  Tensor addend;                 // optional, as x: added to dx
  Tensor dx;                     // as x; it may be dy or addend
  Tensor dweight;                // fp32 [1, width], added to
  Tensor dbias;                  // optional, fp32 [1, width], added to
  // Optional, for heads: if it has an x it runs first, with the bits of a call of its own. Its x is dy, and
  // so is dx.
  Rope rope;
  float weight_offset = 0;
  SplitNorm split;  // Its sums are of y·dy.

  int64_t bytes() const { return bytes_in(x, dy, addend, dx) + rope.table_bytes(); }
};

}  // namespace weft::inline core
