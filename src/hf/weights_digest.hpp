// Telling one set of weights from another without reading them all.
#pragma once

#include <string>

#include "io/tensor_source.hpp"

namespace weft::hf {

// Covers each tensor's name, shape and place in the list, and its first and last 4 MiB as `dtype` would store
// them. So a checkpoint has the digest of its export. Export markers store it, so it must not change.
std::string weights_digest(const io::TensorSource& weights, DType dtype);

}  // namespace weft::hf
