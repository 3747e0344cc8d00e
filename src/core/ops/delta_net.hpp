// The ops of a gated delta net (Yang et al., "Gated Delta Networks", 2024), under the rules of ops.hpp.
// Tokens come in the order of their text. `positions`, i32 [tokens, 1], count from 0 in each document, and
// nothing passes from one document to the next.
#pragma once

#include "core/device_traits.hpp"
#include "core/tensor.hpp"

namespace weft::inline core {

// For each channel by itself, y[t] = the sum of weight[i]·x[t − (taps − 1) + i] over the rows that exist.
struct CausalConv {
  Tensor x;       // T [tokens, channels]
  Tensor weight;  // T [channels, taps]
  Tensor positions;
  Tensor y;               // as x
  bool is_dgrad = false;  // x is the gradient of the output, and y becomes that of the input.

  int64_t bytes() const { return bytes_in(x, y); }
};

struct CausalConvWgrad {
  Tensor x, dy;  // T [tokens, channels]
  Tensor positions;
  Tensor dweight;  // fp32 [channels, taps], dense, added to

  static constexpr int64_t kGpuTokens = 128;  // For each of a GPU's partial sums.

  int64_t bytes() const { return bytes_in(x, dy); }
  int64_t workspace(const DeviceModel& device) const;
};

constexpr int kDeltaChunk = 64;  // Tokens. Chunks take no notice of documents.
constexpr int kMostDeltaKeyDim = 256;

// Each value head has a state S [dk, dv]. For each token, with β = sigmoid(b) and α =
// exp(−exp(a_log)·softplus(a + dt_bias)):  S ← α·S;  S ← S + β·k·(v − Sᵀk)ᵀ;  out = Sᵀq.
//
// Kernels take a chunk at a time. Within it let g be the running sum of log α; D[i, j] = exp(g[i] − g[j])
// where j ≤ i in one document; γ = exp(g) where the document began before the chunk; δ = D's last row; and 0
// elsewhere. With A = β·D∘K·Kᵀ below the diagonal and P = D∘Q·Kᵀ:
//   U = (I + A)⁻¹·β·(V − γ·K·S)      out = γ·Q·S + P·U      S ← γ[last]·S + Kᵀ·δ·U
// A GPU rounds each of these matrices to T before it multiplies.
struct DeltaRuleInputs {
  Tensor q, k;            // T [tokens, key heads·dk]. No head of k is longer than 1.
  Tensor v;               // T [tokens, heads·dv]. Each key head serves as many consecutive value heads.
  Tensor a, b;            // T [tokens, heads]
  Tensor a_log, dt_bias;  // T [1, heads]
  Tensor positions;
  int key_dim = 1, value_dim = 1;

  int heads() const { return static_cast<int>(a.cols); }
  int key_heads() const { return static_cast<int>(k.cols / key_dim); }
  int64_t chunks() const { return ceil_div(q.rows, kDeltaChunk); }
  int64_t state_rows() const { return chunks() * heads() * key_dim; }
  // Of the forward pass: three GEMMs with the state, and four triangles.
  double flops() const {
    return static_cast<double>(v.size()) * (6 * key_dim + 2 * kDeltaChunk) +
           static_cast<double>(k.size()) * 2 * kDeltaChunk;
  }
  // A GPU's for either pass: each chunk's decays and inverse, and U.
  static constexpr int kGpuGateWords = 6 * kDeltaChunk;
  int64_t gpu_workspace() const {
    return chunks() * heads() * (4 * kGpuGateWords + kDeltaChunk * kDeltaChunk * size_of(v.dtype)) +
           v.bytes();
  }
};

struct DeltaRule {
  DeltaRuleInputs in;
  Tensor out;     // as v
  Tensor states;  // output, T [state_rows, dv]: S before each chunk, head below head
  // Optional, fp32 [heads·dk, dv], for tokens of one document: S before the first, which becomes S after the
  // last.
  Tensor state;

  double flops() const { return in.flops(); }
  int64_t bytes() const { return bytes_in(in.q, in.k, in.v, out, states); }
  int64_t workspace(const DeviceModel& device) const;
};

// For a forward pass without a `state`.
struct DeltaRuleBackward {
  DeltaRuleInputs in;
  Tensor states;              // as the forward pass left it
  Tensor dout;                // as v
  Tensor dq, dk, dv, da, db;  // as q, k, v, a and b
  Tensor terms;  // fp32 [tokens, 2·heads]: each token's term of the gradients of a_log, and then of dt_bias

  double flops() const { return 2 * in.flops(); }
  int64_t bytes() const { return bytes_in(in.q, in.k, in.v, states, dout, dq, dk, dv); }
  int64_t workspace(const DeviceModel& device) const;
};

}  // namespace weft::inline core
