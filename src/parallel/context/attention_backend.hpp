// How a micro-batch's queries meet their keys: on this rank alone, round a ring, by Ulysses, or in a KV
// cache.
#pragma once

#include "core/ops/attention.hpp"

namespace weft::parallel {

// The calls are a Device's, on this rank's tokens, without `visible`, the places, `merge` or `accumulate`. A
// `sliding_window` of 0 is none.
class AttentionBackend {
 public:
  virtual ~AttentionBackend() = default;

  virtual void forward(int layer, const Attention& call, int64_t sliding_window) = 0;
  virtual void backward(const AttentionBackward& call, int64_t sliding_window) = 0;
};

}  // namespace weft::parallel
