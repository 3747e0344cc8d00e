// A checkpoint as a Hugging Face model folder, or its adapter as a PEFT folder.
#pragma once

#include <filesystem>
#include <optional>

#include "core/dtype.hpp"

namespace weft::tools {

// `from` is a run folder or a checkpoint. Without a type, the weights are written in the run's precision.
// Unless it is `forced`, it refuses to write over another model.
void export_model(const std::filesystem::path& from, const std::filesystem::path& typed_to,
                  std::optional<DType> dtype, bool forced = false, bool as_adapter = false);

}  // namespace weft::tools
