// The buckets' gradients, from a layer's first write to their sum over all ranks.
#pragma once

#include <deque>

#include "parallel/zero/buckets.hpp"

namespace weft::parallel {

struct Gradient {
  Tensor values;  // fp32, shaped as the weight. If that is frozen it is absent, and has only the shape.
  bool written;   // If not, the values are garbage, and the caller must overwrite them all.
};

class GradientBuffers {
 public:
  GradientBuffers(Device& device, const ParameterRegistry& parameters, const Buckets& buckets,
                  const StoreOptions& options);

  // Each unit is finished once for each micro-batch, in the same order on all replicas.
  void begin_step(int micro_batches);
  // One for each `Joined`.
  std::vector<Gradient> of(std::span<const ParameterId> ids);
  Gradient of(ParameterId id) { return of({&id, 1}).front(); }
  // For kernels that can only add: zeroed if nothing was written yet.
  Tensor to_add_to(const Gradient& gradient);
  void finish_unit(UnitId unit);
  void finish_step();

  // After `finish_step`. fp32, and absent for a frozen bucket.
  const BucketTensors& reduced() const { return reduced_; }
  // Adds the squares of the elements that this rank owns. total: fp64 [1, 1].
  void add_squares(const Tensor& total);

 private:
  struct Whole {
    Tensor gradient;
    Handle ready;
    int uses_left = 0;
    bool has_sum = false;  // At stages 2 and 3: an earlier micro-batch is already in `reduced_`.
  };

  struct Reduction {
    int bucket;
    Tensor gradient;
    Handle handle;
    bool last;  // Of the step.
  };

  const Tensor& open(int bucket);
  void start_reduction(int index);
  void retire_oldest_reduction();

  Device& device_;
  const ParameterRegistry& parameters_;
  const Buckets& buckets_;
  const StoreOptions& options_;
  BucketTensors reduced_;
  std::vector<Whole> wholes_;
  std::vector<int> trained_;   // The buckets that are not frozen.
  std::vector<bool> written_;  // By parameter.
  std::deque<Reduction> reductions_;
};

}  // namespace weft::parallel
