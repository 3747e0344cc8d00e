// Weights as they are read, and their way into NF4: bitsandbytes' rounding, without double quantisation.
// Blocks run through the whole matrix as [out, in], so no layout changes a value. A few MiB are in memory at
// a time.
#pragma once

#include "io/tensor_source.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::engine {

// As `TensorSource::read`, but through NF4 if the parameter is. Refuses values that are not finite, naming
// `origin`.
void read_as_used(const io::TensorSource& source, const parallel::ParameterSpec& spec, const Box& box,
                  const std::string& origin, float* dense_out);

// Fills what this rank holds of the packed buckets.
void pack_nf4_weights(parallel::ParameterStore& store, const io::TensorSource& source,
                      const std::string& origin);

}  // namespace weft::engine
