// FlashAttention on one block of keys. ops.hpp has the rules of all ops.
#pragma once

#include "base/random.hpp"
#include "core/device_traits.hpp"
#include "core/tensor.hpp"

namespace weft::inline core {

constexpr int kMostHeadDim = 512;  // Of keys, and of values.

// A block of queries against a block of keys. Query i sees the key rows from visible[i, 0] up to but not
// including visible[i, 1], which may be none. Neither column ever decreases down the rows. That one table
// expresses batches, causality, documents, sliding windows and the blocks of a ring.
//
// A GPU multiplies hidden rows by zero, so all of q, k, v and dout must be finite, whether seen or not.
struct AttentionInputs {
  Tensor q;          // T [queries, heads·d]
  Tensor k, v;       // T [keys, kv_heads·d] and [keys, kv_heads·dv]
  Tensor visible;    // i32 [queries, 2]
  int head_dim = 0;  // d
  // Query head h reads key/value head (h + head_offset) / group. Some key/value heads may have no reader.
  int group = 1;
  int head_offset = 0;
  float scale = 1;  // Positive; multiplies the scores.
  // Dropout acts on the probabilities, after the softmax. The members below it are needed only with it.
  Dropout dropout;
  int first_global_head = 0;
  Tensor query_places;  // i32 [queries, 2]: sample and offset in the sequence
  Tensor key_places;    // i32 [keys, 2]

  float soft_cap = 0;  // If positive, each scaled score s becomes soft_cap·tanh(s / soft_cap).

  int heads() const { return static_cast<int>(q.cols / head_dim); }
  int kv_heads() const { return static_cast<int>(k.cols / head_dim); }
  int value_dim() const { return k.cols == v.cols ? head_dim : static_cast<int>(v.cols / kv_heads()); }
  // A GPU's fastest kernels take only such calls.
  bool is_plain() const { return soft_cap == 0 && value_dim() == head_dim && head_dim <= 256; }
};

// A query that has seen no key gets a zero output and a log-sum-exp of −∞.
struct Attention {
  AttentionInputs in;
  Tensor out;          // T or fp32 [queries, heads·dv]
  Tensor lse;          // fp32 [queries, heads], natural log
  bool merge = false;  // out (fp32) and lse hold the result over earlier key blocks; extend it.

  // Two GEMMs, where the mean query sees `keys` keys. Only `visible`, on the device, knows how many that is.
  double flops(double keys) const { return 2 * keys * static_cast<double>(in.q.size() + out.size()); }
  int64_t bytes() const { return bytes_in(in.q, in.k, in.v) + (merge ? 2 : 1) * bytes_in(out, lse); }
};

// delta = the sum over each head of out·dout.
struct AttentionDelta {
  Tensor out, dout;  // T [queries, heads·dv]
  Tensor delta;      // fp32 [queries, heads]

  int64_t bytes() const { return bytes_in(out, dout, delta); }
};

struct AttentionBackward {
  AttentionInputs in;
  Tensor dout;              // T [queries, heads·dv]
  Tensor lse, delta;        // fp32 [queries, heads], over all key blocks
  Tensor dq, dk, dv;        // shaped as q, k and v; all T or all fp32
  bool accumulate = false;  // Add to dq, dk and dv, which are then fp32.

  // Five GEMMs, since it makes the scores again.
  double flops(double keys) const {
    return 2 * keys * static_cast<double>(3 * in.q.size() + 2 * dout.size());
  }
  int64_t bytes() const {
    return bytes_in(in.q, in.k, in.v, dout) + (accumulate ? 2 : 1) * bytes_in(dq, dk, dv);
  }
  int64_t workspace(const DeviceModel& device) const;
};

// Adds one more score, which has no value, to each softmax of a finished attention. The usual backward pass
// then holds for the new out and lse.
struct JoinSinks {
  Tensor sinks;  // T [1, heads]
  Tensor out;    // T [queries, heads·dv], changed in place
  Tensor lse;    // fp32 [queries, heads], changed in place

  int64_t bytes() const { return 2 * bytes_in(out, lse); }
};

struct SinksBackward {
  Tensor sinks;       // as above
  Tensor lse, delta;  // as in `AttentionBackward`
  Tensor terms;       // as lse, and dense: each query's term of the sinks' gradient

  int64_t bytes() const { return bytes_in(lse, delta, terms); }
};

}  // namespace weft::inline core
