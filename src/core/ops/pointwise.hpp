// Ops on each element by itself. ops.hpp has the rules of all ops.
#pragma once

#include <optional>

#include "base/random.hpp"
#include "core/tensor.hpp"

namespace weft::inline core {

enum class Activation : uint8_t { gelu_tanh, gelu_erf, silu, relu, clamped_swiglu };

// gpt-oss's, which is always gated: (u + 1)·g·sigmoid(alpha·g), with g = min(gate, limit) and u = up clamped
// to ±limit.
constexpr float kSwigluAlpha = 1.702F, kSwigluLimit = 7;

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

// y = x·f(gate), where f is the activation, or without one the sigmoid.
struct Gate {
  std::optional<Activation> activation;  // Not a clamped one.
  Tensor x;                              // T [tokens, width]
  Tensor gate;                           // T [tokens, width or 1]
  Tensor y;                              // as x; it may be x

  int64_t bytes() const { return bytes_in(x, gate, y); }
};

struct GateBackward {
  std::optional<Activation> activation;
  Tensor x, gate;  // as in the forward pass
  Tensor dy;       // as x
  Tensor dx;       // as x; it may be dy
  Tensor dgate;    // as gate

  int64_t bytes() const { return bytes_in(x, gate, dy, dx, dgate); }
};

// y = cap·tanh(x / cap)
struct SoftCap {
  Tensor x, y;  // T; y may be x
  float cap = 1;

  int64_t bytes() const { return bytes_in(x, y); }
};

struct SoftCapBackward {
  Tensor y;         // as the forward pass left it
  Tensor gradient;  // as y: its gradient, which becomes that of x
  float cap = 1;

  int64_t bytes() const { return y.bytes() + 2 * gradient.bytes(); }
};

// Copies `width` columns of each head, between matrices whose heads start every so many columns. A
// `from_step` of 0 gives all heads the same, and a `to_step` of 0 sums them, which is that one's backward
// pass.
struct CopyHeads {
  Tensor from, to;    // T [tokens, at least (heads − 1)·step + width]
  int64_t heads = 1;  // At least 1.
  int64_t width = 0;
  int64_t from_step = 0, to_step = 0;

  int64_t bytes() const { return 2 * to.rows * heads * width * size_of(to.dtype); }
};

// In the first r features of each head, turns each pair (a, b) = (x[i], x[i + r/2]) into (a·cos − b·sin,
// b·cos + a·sin).
struct Rope {
  Tensor x;                  // T [tokens, heads·d], changed in place. The last head may end after its r.
  Tensor table;              // fp32 [positions, r]: r/2 cosines, then r/2 sines
  Tensor positions;          // i32 [tokens, 1]
  bool inverse = false;      // Negates the sines, which is the backward pass.
  int64_t head_dim = 0;      // d, if it is not r.
  bool interleaved = false;  // The pairs are (x[2i], x[2i + 1]).

  int64_t head_step() const { return head_dim > 0 ? head_dim : table.cols; }
  int64_t heads() const { return ceil_div(x.cols, head_step()); }
  int64_t table_bytes() const { return x.rows * table.cols * size_of(table.dtype); }
  int64_t bytes() const { return 2 * x.bytes() + table_bytes(); }
};

}  // namespace weft::inline core
