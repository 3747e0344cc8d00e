// The buckets' gradients, from a layer's first write to their sum over all ranks.
#pragma once

#include <deque>
#include <optional>

#include "parallel/zero/buckets.hpp"
#include "parallel/zero/fixed_point.hpp"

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
  // In an exact run, what the unit has written since the last call becomes a term of the sums. So a layer
  // must write a micro-batch's gradient of a parameter either all at once, or all through the `WgradQueue`.
  void end_term(UnitId unit);
  void finish_unit(UnitId unit);
  void finish_step();

  // After `finish_step`. fp32, and absent for a frozen bucket.
  const BucketTensors& reduced() const { return reduced_; }
  // Adds the squares of the elements that this rank owns. total: fp64 [1, 1].
  void add_squares(const Tensor& total);
  // Null unless the run is exact. It then has the squares.
  FixedPoint* fixed_point() { return fixed_point_ ? &*fixed_point_ : nullptr; }

 private:
  struct Whole {
    Tensor gradient;  // Of `sum_type`.
    Tensor term;      // In an exact run, the fp32 room for the layers' writes.
    Handle ready;
    int uses_left = 0;
    bool has_sum = false;  // At stages 2 and 3: an earlier micro-batch is already in `sums_`.
  };

  struct Reduction {
    int bucket;
    Tensor gradient;
    Handle handle;
    bool last;  // Of the step.
  };

  DType sum_type() const { return fixed_point_ ? DType::i64 : DType::fp32; }
  bool gathers_at_once(const Bucket& bucket) const;
  const Tensor& open(int bucket);
  const Tensor& open_term(int bucket);
  void start_reduction(int index);
  void retire_oldest_reduction();

  Device& device_;
  const ParameterRegistry& parameters_;
  const Buckets& buckets_;
  const StoreOptions& options_;
  std::optional<FixedPoint> fixed_point_;
  BucketTensors sums_, reduced_;  // The same, unless the sums are in fixed point.
  std::vector<Whole> wholes_;
  std::vector<int> trained_;            // The buckets that are not frozen.
  std::vector<bool> written_, summed_;  // By parameter: in fp32, and in fixed point.
  std::deque<Reduction> reductions_;
};

}  // namespace weft::parallel
