#include "job/gpu_table.hpp"

#include <algorithm>
#include <array>

namespace weft::job {
namespace {

// With NVLink, and a network adapter for each card.
constexpr GpuNode kHgxA100{8, 300, 25};
constexpr GpuNode kHgxH100{8, 450, 50};
constexpr GpuNode kHgxH800{8, 200, 50};
constexpr GpuNode kHgxB200{8, 900, 50};
constexpr GpuNode kQuadGh200{4, 450, 25};
constexpr GpuNode kTrayGb200{4, 900, 50};
// Sixteen lanes, and one adapter of 200 Gbit/s for all. NVLink bridges are optional, so none is assumed.
constexpr GpuNode kPcie4{8, 32, 25.0 / 8};
constexpr GpuNode kPcie5{8, 64, 25.0 / 8};

// A card that the driver knows by two names has two rows.
constexpr auto kGpuSheets = std::to_array<GpuSheet>({
    {"a100", "NVIDIA A100-SXM4-80GB", 80, 108, 81'050, 19.5, 312, 2039, kHgxA100},
    {"a100-40gb", "NVIDIA A100-SXM4-40GB", 80, 108, 40'300, 19.5, 312, 1555, kHgxA100},
    {"a100-pcie", "NVIDIA A100 80GB PCIe", 80, 108, 81'050, 19.5, 312, 1935, kPcie4},
    {"a100-pcie-40gb", "NVIDIA A100-PCIE-40GB", 80, 108, 40'300, 19.5, 312, 1555, kPcie4},
    {"a10", "NVIDIA A10", 86, 72, 22'500, 31.2, 125, 600, kPcie4},
    {"a40", "NVIDIA A40", 86, 84, 45'400, 37.4, 149.7, 696, kPcie4},
    {"l4", "NVIDIA L4", 89, 58, 22'500, 30.3, 121, 300, kPcie4},
    {"l40", "NVIDIA L40", 89, 142, 45'400, 90.5, 181, 864, kPcie4},
    {"l40s", "NVIDIA L40S", 89, 142, 45'400, 91.6, 362, 864, kPcie4},
    {"h100", "NVIDIA H100 80GB HBM3", 90, 132, 81'000, 67, 989, 3350, kHgxH100},
    {"h100-pcie", "NVIDIA H100 PCIe", 90, 114, 81'000, 51, 756, 2000, kPcie5},
    {"h100-nvl", "NVIDIA H100 NVL", 90, 132, 95'200, 60, 835, 3900, kPcie5},
    {"h800", "NVIDIA H800", 90, 132, 81'000, 67, 989, 3350, kHgxH800},
    {"h200", "NVIDIA H200", 90, 132, 143'100, 67, 989, 4800, kHgxH100},
    {"h200-nvl", "NVIDIA H200 NVL", 90, 132, 143'100, 60, 835, 4800, kPcie5},
    {"gh200", "NVIDIA GH200 120GB", 90, 132, 97'200, 67, 989, 4000, kQuadGh200},
    {"gh200", "NVIDIA GH200 480GB", 90, 132, 97'200, 67, 989, 4000, kQuadGh200},
    {"b200", "NVIDIA B200", 100, 148, 182'600, 75, 2250, 7700, kHgxB200},
    {"gb200", "NVIDIA GB200", 100, 152, 188'400, 80, 2500, 8000, kTrayGb200},
    {"rtx-pro-6000", "NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 120, 188, 97'200, 126, 503.8, 1792,
     kPcie5},
    {"rtx-pro-6000-max-q", "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 120, 188, 97'200, 109.7,
     438.9, 1792, kPcie5},
    // Its sheet rounds the tensor peak. Like the other two, it has four times its fp32 peak.
    {"rtx-pro-6000-server", "NVIDIA RTX PRO 6000 Blackwell Server Edition", 120, 188, 97'200, 120, 480, 1597,
     kPcie5},
    {"rtx-3090", "NVIDIA GeForce RTX 3090", 86, 82, 24'100, 35.6, 71, 936, kPcie4},
    {"rtx-4090", "NVIDIA GeForce RTX 4090", 89, 128, 24'000, 82.6, 165.2, 1008, kPcie4},
    {"rtx-5090", "NVIDIA GeForce RTX 5090", 120, 170, 32'000, 104.8, 209.5, 1792, kPcie5},
});

}  // namespace

std::span<const GpuSheet> gpu_sheets() { return kGpuSheets; }

const GpuSheet* find_gpu_sheet(std::string_view name) {
  const auto* sheet = std::ranges::find(kGpuSheets, name, &GpuSheet::name);
  return sheet == kGpuSheets.end() ? nullptr : sheet;
}

}  // namespace weft::job
