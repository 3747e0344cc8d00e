// Cross entropy, over whole or sharded logits. ops.hpp has the rules of all ops.
#pragma once

#include "core/device_traits.hpp"
#include "core/tensor.hpp"

namespace weft::inline core {

// For a shard of the vocabulary: each row's maximum, its sum of exp(logit − maximum), and the target's logit
// (0 if another shard has it). An empty shard gives −∞, 0, 0.
struct SoftmaxStats {
  Tensor logits;   // T [tokens, ids]
  Tensor targets;  // i32 [tokens, 1]; negative unless it is a loss token
  int64_t first_id = 0;
  Tensor stats;  // fp32 [tokens, 3]

  int64_t bytes() const { return logits.bytes(); }
};

// Cross entropy and its gradient. A row with no target has zero loss and zero gradient.
struct CrossEntropy {
  Tensor logits, targets;  // as above
  int64_t first_id = 0;
  Tensor stats;    // optional, fp32 [shards·tokens, 3], shard by shard. Without it the logits are whole rows.
  Tensor loss;     // fp64 [1, 1]: the sum over rows is added to it
  Tensor dlogits;  // optional output, as logits: (softmax − one-hot)·scale. It may be logits.
  float scale = 1;
  Tensor row_scales;  // optional, fp32 [1, tokens]: a further factor of each row's gradient
  // Optional, as `loss`: the sum of logsumexp². The softmax in the gradient is then 1 +
  // 2·z_coefficient·logsumexp times as large.
  Tensor z_loss;
  float z_coefficient = 0;

  int64_t bytes() const { return bytes_in(logits, dlogits); }
  int64_t workspace(const DeviceModel& device) const;
};

}  // namespace weft::inline core
