// Weights that were saved from inside one of PyTorch's wrappers.
#pragma once

#include <memory>
#include <string>

#include "io/tensor_source.hpp"

namespace weft::hf {

// Without the parts that torch.compile, DDP, FSDP and activation checkpointing add to a name, at any depth.
// Refuses two tensors that differ only in those.
std::unique_ptr<io::TensorSource> with_unwrapped_names(std::unique_ptr<io::TensorSource> source,
                                                       const std::string& origin);

}  // namespace weft::hf
