// The buckets' weights, and the ZeRO all-gathers that make them whole.
#pragma once

#include "parallel/zero/fp8_weights.hpp"

namespace weft::parallel {

class WeightBuffers {
 public:
  WeightBuffers(Device& device, Device* host, const ParameterRegistry& parameters, const Buckets& buckets,
                const StoreOptions& options);

  // A unit's weights may be asked for between `fetch` and `release`. Fetch early: it does not wait.
  void fetch(UnitId unit);
  void release(UnitId unit);
  // Drops what `release` left for the rest of the pass.
  void end_pass();
  // One view for each `Joined`, in the compute type or packed.
  std::vector<Tensor> of(std::span<const ParameterId> ids);
  Tensor of(ParameterId id) { return of({&id, 1}).front(); }
  // Of joined matrices that have an `Fp8Use`: [out, in] for fprop, and [in, out] for dgrad, block below
  // block.
  const Fp8Matrix& in_fp8(std::span<const ParameterId> ids, bool for_dgrad);

  // The values that are loaded, updated and saved: fp32, but in a frozen bucket the held weights themselves.
  // A packed bucket has none.
  const BucketTensors& masters();
  // In the compute type. An update writes these too, where they are not the masters.
  const BucketTensors& held() const { return held_; }
  // Shares the held weights after an update. The wait for a bucket comes at its next use.
  void publish_update();
  // After the masters were filled from outside.
  void publish_masters();
  // Waits for all communication.
  void settle();

 private:
  struct Whole {
    Tensor weights;
    Fp8Weights fp8;
    Handle ready;
    int holds = 0;
  };

  void add_fp8_copies(int bucket);
  void gather(int bucket);
  void drop_gathered(int bucket);

  Device& device_;
  Device* host_;
  const ParameterRegistry& parameters_;
  const Buckets& buckets_;
  const StoreOptions& options_;
  BucketTensors held_, masters_;
  std::vector<Whole> wholes_;
};

// Frozen masters may be 16-bit. These read and write a view of any master through fp32.
Tensor as_fp32(Device& device, const Tensor& view);
void fill_as_fp32(Device& device, const Tensor& view, const std::function<void(const Tensor&)>& fill);

}  // namespace weft::parallel
