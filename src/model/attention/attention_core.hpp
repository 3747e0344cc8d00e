// What all kinds of softmax attention share once they have their queries, keys and values.
#pragma once

#include "model/sublayer.hpp"

namespace weft::model {

// The heads that a tensor rank computes. KV heads are cut into as many shards as both they and the ranks
// allow. Ranks that share a shard each compute all of it, and read the heads that their queries need.
struct HeadShare {
  int kv_shards = 1;
  Range queries, keys;

  HeadShare(const AttentionSpec& spec, const parallel::TensorPlan& plan, int tp_size, int tp_rank);
};

class AttentionCore {
 public:
  struct Record {
    Tensor q, k, v;  // The caller's, for this rank's heads.
    Tensor out, lse;
  };

  AttentionCore(const BlockPlace& place, const AttentionSpec& spec);

  const HeadShare& heads() const { return heads_; }

  // RoPE on the first features of each of x's heads, which start every `head_dim` columns. With no x if the
  // layer has none.
  Rope rope_of(ForwardContext& forward, const Tensor& x, bool inverse) const;

  void forward(ForwardContext& forward, Record& record) const;
  // Returns the `delta` of the backward pass, after which the record's `out` is needed no more.
  Tensor start_backward(Record& record, const Tensor& dout) const;
  // `call` has dout, delta, and the room for the gradients.
  void backward(ForwardContext& forward, const Record& record, AttentionBackward call) const;

 private:
  AttentionInputs inputs(const ForwardContext& forward, const Record& record) const;

  const parallel::ParallelContext& context_;
  const AttentionSpec& spec_;
  int layer_;
  bool interleaves_;
  HeadShare heads_;
  std::optional<parallel::ParameterId> sinks_;
};

}  // namespace weft::model
