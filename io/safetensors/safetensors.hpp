// The weights of a Hugging Face model folder: model.safetensors, or shards and their index.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "io/files.hpp"
#include "io/tensor_source.hpp"

namespace weft::io {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::string_view kSafetensorsFile = "model.safetensors";
constexpr std::string_view kSafetensorsIndex = "model.safetensors.index.json";

struct SafetensorsFloat {
  std::string_view name;
  DType dtype;
};

constexpr std::array<SafetensorsFloat, 3> kSafetensorsFloats{
    {{"F32", DType::fp32}, {"BF16", DType::bf16}, {"F16", DType::fp16}}};

// `path` is a model folder or one .safetensors file. Every header is read and checked now. With
// `reads_codes`, tensors of these two types can be read as the numbers that they hold, for a caller that
// decodes them.
constexpr std::string_view kSafetensorsBytes = "U8", kSafetensorsE4m3 = "F8_E4M3";
std::unique_ptr<TensorSource> open_safetensors(const fs::path& path, bool reads_codes = false);

constexpr int64_t kSafetensorsShardBytes = 5'000'000'000;

// Streams `tensors`, by name and shape, from `source` into `folder` as `dtype` (fp32, bf16 or fp16), and
// returns the files written. A file holds at most `shard_bytes` of data, or else a single tensor. An
// earlier export stays whole until all the new data is on disk, and then none of its weight files remain.
std::vector<fs::path> write_safetensors(const fs::path& folder, const TensorSource& source,
                                        const std::vector<TensorInfo>& tensors, DType dtype,
                                        int64_t shard_bytes = kSafetensorsShardBytes,
                                        const std::function<bool(std::string_view name)>& stays_fp32 = {});

}  // namespace weft::io
