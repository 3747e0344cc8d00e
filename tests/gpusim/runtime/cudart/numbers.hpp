// The element types of cuBLASLt's and NCCL's buffers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "cudart/fault.hpp"

namespace weft::gpusim {

template <class Element>
Element load(const std::byte* bytes, uint64_t index) {
  Element value;
  std::memcpy(static_cast<void*>(&value), bytes + index * sizeof value, sizeof value);
  return value;
}

template <class Element>
void store(std::byte* bytes, uint64_t index, Element value) {
  std::memcpy(bytes + index * sizeof value, &value, sizeof value);
}

// Calls `visit` with a value of the C++ type that `type` names.
template <class Visitor>
auto with_float_type(cudaDataType type, Visitor visit) {
  if (type == CUDA_R_32F) return visit(float{});
  if (type == CUDA_R_16BF) return visit(__nv_bfloat16{});
  if (type == CUDA_R_16F) return visit(__half{});
  fault("the data type {} is not simulated; use fp32, bf16 or fp16", static_cast<int>(type));
}

}  // namespace weft::gpusim
