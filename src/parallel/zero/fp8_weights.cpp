#include "parallel/zero/fp8_weights.hpp"

#include "core/fp8.hpp"

namespace weft::parallel {

Fp8Weights::Fp8Weights(Device& device, const ParameterRegistry& parameters, const Buckets& buckets,
                       int bucket, const Tensor& whole, bool trains) {
  for (const Joined& joined : buckets.joined(buckets[bucket].parameters)) {
    const Fp8Use& use = parameters.entry(joined.ids.front()).fp8;
    if (use.blocks == 0) continue;
    copies_[joined.ids.front()] = {
        with_outputs(device, {.x = joined.in(whole), .blocks = use.blocks}, trains || !use.input_major,
                     trains || use.input_major, Purpose::weights),
        use.input_major};
  }
}

const Fp8Matrix& Fp8Weights::of(Device& device, ParameterId leader, bool for_dgrad, bool makes_both) {
  auto& [all, input_major, has_plain, has_transposed] = copies_.at(leader);
  const bool transposed = for_dgrad != input_major;
  if (!(transposed ? has_transposed : has_plain)) {
    Quantize call = all;
    if (!makes_both) (transposed ? call.plain : call.transposed) = {};
    device.quantize(call);
    has_plain |= static_cast<bool>(call.plain);
    has_transposed |= static_cast<bool>(call.transposed);
  }
  return transposed ? all.transposed : all.plain;
}

void Fp8Weights::mark_stale() {
  for (auto& [leader, copies] : copies_) copies.has_plain = copies.has_transposed = false;
}

}  // namespace weft::parallel
