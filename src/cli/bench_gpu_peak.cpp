// The peaks in NVIDIA's data sheets: dense, so half of those quoted with sparsity, and with sums in fp32.
#include <array>
#include <string_view>

#include "cli/bench.hpp"

namespace weft::bench {
namespace {

struct DataSheet {
  // As the driver gives it. Variants of a card differ in their peaks, so only the whole name will do.
  std::string_view name;
  double fp32_tflops;
  double tensor_tflops;  // bf16 and fp16
  double gigabytes_per_second;
};

constexpr auto kDataSheets = std::to_array<DataSheet>({
    {"NVIDIA A10", 31.2, 125, 600},
    {"NVIDIA A40", 37.4, 149.7, 696},
    {"NVIDIA A100-PCIE-40GB", 19.5, 312, 1555},
    {"NVIDIA A100-SXM4-40GB", 19.5, 312, 1555},
    {"NVIDIA A100 80GB PCIe", 19.5, 312, 1935},
    {"NVIDIA A100-SXM4-80GB", 19.5, 312, 2039},
    {"NVIDIA L4", 30.3, 121, 300},
    {"NVIDIA L40S", 91.6, 362, 864},
    {"NVIDIA GeForce RTX 4090", 82.6, 165.2, 1008},
    {"NVIDIA H100 PCIe", 51, 756, 2000},
    {"NVIDIA H100 80GB HBM3", 67, 989, 3350},
    {"NVIDIA H200", 67, 989, 4800},
});

}  // namespace

Peak published_peak(const GpuInfo& gpu, DType dtype) {
  for (const DataSheet& sheet : kDataSheets) {
    if (sheet.name != gpu.name) continue;
    return {.flops = 1e12 * (dtype == DType::fp32 ? sheet.fp32_tflops : sheet.tensor_tflops),
            .bytes = 1e9 * sheet.gigabytes_per_second,
            .source = "published, dense"};
  }
  return {.source = "weft has no data sheet for this card"};
}

}  // namespace weft::bench
