// Names that the safetensors reader and writer share.
#pragma once

#include <array>
#include <bit>
#include <string_view>

#include "core/dtype.hpp"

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

}  // namespace weft::io
