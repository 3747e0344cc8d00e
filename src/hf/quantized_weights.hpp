// Weights that are published in FP8 blocks or in MXFP4. They are decoded as they are read.
#pragma once

#include <filesystem>
#include <memory>

#include "base/json.hpp"
#include "io/tensor_source.hpp"

namespace weft::hf {

// Refuses a config whose `quantization_config` is of another kind. A run's weights are plain, so it goes on
// without one.
Json without_quantization(Json config);

// The folder's tensors, as plain ones under their plain names.
std::unique_ptr<io::TensorSource> open_decoded(const std::filesystem::path& folder, const Json& config);

}  // namespace weft::hf
