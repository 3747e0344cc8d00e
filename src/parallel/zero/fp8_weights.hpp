// The FP8 copies of one whole bucket's weights. Each is quantised at its first use after the weights changed.
#pragma once

#include <map>

#include "parallel/zero/buckets.hpp"

namespace weft::parallel {

class Fp8Weights {
 public:
  Fp8Weights() = default;
  // whole: the bucket's weights, which need not have arrived. Without `trains` dgrad gets no copy.
  Fp8Weights(Device& device, const ParameterRegistry& parameters, const Buckets& buckets, int bucket,
             const Tensor& whole, bool trains);

  // Of the joined matrices that start with `leader`. With `makes_both`, the other copy is made in the same
  // pass.
  const Fp8Matrix& of(Device& device, ParameterId leader, bool for_dgrad, bool makes_both);
  void mark_stale();

 private:
  struct Copies {
    Quantize call;
    bool input_major = false;
    bool has_plain = false, has_transposed = false;
  };

  std::map<ParameterId, Copies> copies_;
};

}  // namespace weft::parallel
