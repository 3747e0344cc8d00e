// `transformers` 5 keeps a layer's experts in two three-dimensional tensors, and some models are saved that
// way.
#pragma once

#include <memory>

#include "io/tensor_source.hpp"
#include "model/config.hpp"

namespace weft::hf {

// The same source, with such tensors shown one expert at a time, under the family's names.
std::unique_ptr<io::TensorSource> with_unfused_experts(std::unique_ptr<io::TensorSource> source,
                                                       const model::DecoderConfig& config);

}  // namespace weft::hf
