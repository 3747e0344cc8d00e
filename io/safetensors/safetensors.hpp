// The weights of a Hugging Face model folder: model.safetensors, or shards and their index.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "io/tensor_source.hpp"

namespace weft::io {

// `path` is a model folder or one .safetensors file. Every header is read and checked now.
std::unique_ptr<TensorSource> open_safetensors(const std::filesystem::path& path);

constexpr int64_t kSafetensorsShardBytes = 5'000'000'000;

// Streams `tensors`, by name and shape, from `source` into `folder` as `dtype` (fp32, bf16 or fp16), and
// returns the files written. A file holds at most `shard_bytes` of data, or else a single tensor. An
// earlier export stays whole until all the new data is on disk, and then none of its weight files remain.
std::vector<std::filesystem::path> write_safetensors(const std::filesystem::path& folder,
                                                     const TensorSource& source,
                                                     const std::vector<TensorInfo>& tensors, DType dtype,
                                                     int64_t shard_bytes = kSafetensorsShardBytes);

}  // namespace weft::io
