// LoRA adapters as PEFT stores them, and a model with one merged in.
#pragma once

#include <memory>

#include "base/json.hpp"
#include "hf/families.hpp"
#include "io/files.hpp"
#include "io/tensor_source.hpp"

namespace weft::hf {

constexpr const char* kAdapterConfigFile = "adapter_config.json";
constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
constexpr int64_t kMostLoraRank = 4096;

// Refuses, by name, a setting that weft lacks.
model::LoraSpec read_adapter_config(const Json& config);
// `base` names the model that the adapter is for.
Json adapter_config(const model::LoraSpec& spec, const model::DecoderConfig& model, const std::string& base);

// The tensors of a PEFT folder, under the names of weft's parameters. A copy of a tied head is left out.
std::unique_ptr<io::TensorSource> open_adapter_tensors(const fs::path& folder,
                                                       const model::DecoderConfig& model);
// The reverse, as a view of the parameters of a LoRA run.
std::unique_ptr<io::TensorSource> adapter_tensors_of(const io::TensorSource& parameters,
                                                     const model::LoraSpec& spec,
                                                     const Architecture& architecture);

// A view of `base`, as it is stored, with W + s·B·A for each adapted W, and the adapter's saved modules in
// their places. Both sources may be one checkpoint's. Refuses an adapter that does not fit, naming `origin`.
std::unique_ptr<io::TensorSource> merge_adapter(const io::TensorSource& base, const io::TensorSource& adapter,
                                                const model::LoraSpec& spec, const Architecture& architecture,
                                                const std::string& origin);

}  // namespace weft::hf
