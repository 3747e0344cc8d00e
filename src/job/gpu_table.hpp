// The GPUs that weft knows, for the planner and for MFU.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/dtype.hpp"

namespace weft::job {

// The node that a card usually sits in. Rates are one card's, each way.
struct GpuNode {
  int gpus;
  double link_gb_per_second, network_gb_per_second;
};

// Peaks are those of NVIDIA's data sheets: dense, so half of those quoted with sparsity, with sums in fp32.
struct GpuSheet {
  std::string_view preset;  // For weft plan --gpu.
  std::string_view name;    // As the driver gives it.
  int architecture, multiprocessors;
  int64_t memory_mib;  // A little under the card's, as CUDA reports it.
  double fp32_tflops, tensor_tflops, memory_gb_per_second;
  GpuNode node;

  double flops(DType precision) const {
    return 1e12 * (precision == DType::fp32 ? fp32_tflops : tensor_tflops);
  }
};

std::span<const GpuSheet> gpu_sheets();
// Null for an unknown card. Variants differ in their peaks and links, so only the whole name will do.
const GpuSheet* find_gpu_sheet(std::string_view name);

}  // namespace weft::job
