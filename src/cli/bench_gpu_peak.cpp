// A GPU's peaks, from its data sheet.
#include "cli/bench.hpp"
#include "job/gpu_table.hpp"

namespace weft::cli::bench {

Peak published_peak(const GpuInfo& gpu, DType dtype) {
  const job::GpuSheet* sheet = job::find_gpu_sheet(gpu.name);
  if (sheet == nullptr) return {.source = "weft has no data sheet for this card"};
  return {
      .flops = sheet->flops(dtype), .bytes = 1e9 * sheet->memory_gb_per_second, .source = "published, dense"};
}

}  // namespace weft::cli::bench
