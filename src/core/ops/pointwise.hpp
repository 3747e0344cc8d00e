// Ops on each element by itself. ops.hpp has the rules of all ops.
#pragma once

#include "base/random.hpp"
#include "core/tensor.hpp"

namespace weft::inline core {

enum class Activation : uint8_t { gelu_tanh, gelu_erf, silu, relu };

// y = dropout(x + bias) + addend. With only x, y and dropout it is also dropout's backward pass.
struct BiasDropoutAdd {
  Tensor x;       // T [tokens, width]
  Tensor y;       // T [tokens, width]; it may be x or addend
  Tensor bias;    // optional, T [1, width]
  Tensor addend;  // optional, T [tokens, width]
  Dropout dropout;
  Tensor places;      // i32 [tokens, 2]: sample and offset in the sequence. Needed only with dropout.
  int first_col = 0;  // Of x among the features that the dropout counts.

  int64_t bytes() const { return bytes_in(x, y, addend); }
};

// y = x_scale·factor·x + addend_scale·addend. Nothing is written if the factor is NaN.
struct ScaleAdd {
  Tensor x, y;  // T; y may be x or addend
  float x_scale = 1;
  Tensor factor;  // optional, fp32 [1, 1]
  Tensor addend;  // optional, as x
  float addend_scale = 1;

  int64_t bytes() const { return bytes_in(x, y, addend); }
};

// y = f(x). If x is twice as wide as y it holds [gate | up], and y = f(gate)·up.
struct Activate {
  Activation activation = Activation::gelu_tanh;
  Tensor x;  // T [tokens, width or 2·width]
  Tensor y;  // T [tokens, width]

  int64_t bytes() const { return bytes_in(x, y); }
};

struct ActivateBackward {
  Activation activation = Activation::gelu_tanh;
  Tensor x;   // as in the forward pass
  Tensor dy;  // as y
  Tensor dx;  // as x; it may be x

  int64_t bytes() const { return bytes_in(x, dy, dx); }
};

// In each head, turns each pair (a, b) = (x[i], x[i + d/2]) into (a·cos − b·sin, b·cos + a·sin).
struct Rope {
  Tensor x;              // T [tokens, heads·d], changed in place
  Tensor table;          // fp32 [positions, d]: d/2 cosines, then d/2 sines
  Tensor positions;      // i32 [tokens, 1]
  bool inverse = false;  // Negates the sines, which is the backward pass.

  int64_t table_bytes() const { return x.rows * table.cols * size_of(table.dtype); }
  int64_t bytes() const { return 2 * x.bytes() + table_bytes(); }
};

}  // namespace weft::inline core
