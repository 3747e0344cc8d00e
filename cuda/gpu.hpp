// The CUDA device and its NCCL groups, without any CUDA header.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/activity.hpp"
#include "core/device.hpp"
#include "core/hopper_plan.hpp"
#include "job/job.hpp"

namespace weft {

struct GpuInfo {
  int index = 0;  // Among the visible devices.
  std::string name;
  std::string uuid;
  int architecture = 0;  // 80 for sm_80.
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
  int shared_bytes = 0;  // The most for one block.
  int pci_domain = 0, pci_bus = 0, pci_device = 0;

  bool is_simulated() const { return name.starts_with("Simulated"); }
  // A simulator runs no machine code.
  bool needs_self_test() const { return architecture == hopper::kArchitecture && !is_simulated(); }
};

struct GpuSurvey {
  std::vector<GpuInfo> gpus;
  std::string problem;   // Why there are none.
  std::string versions;  // Of the runtime and the driver.
};

GpuSurvey survey_gpus();
// "2.28.9". Refuses if the library is missing.
std::string nccl_version();

// Who computes the GEMMs.
enum class Gemm : uint8_t { automatic, weft, cublas };

enum class HopperKernel : uint8_t { gemm, fp8_gemm, attention, attention_backward };
inline constexpr std::array kHopperKernels{HopperKernel::gemm, HopperKernel::fp8_gemm,
                                           HopperKernel::attention, HopperKernel::attention_backward};

struct GpuOptions {
  int index = 0;
  Gemm gemm = Gemm::automatic;
  // Tests turn this off: an overrun inside a large block of memory cannot be seen.
  bool pools_memory = true;
  std::set<HopperKernel> without;
  // If not 0, kernels are planned for so many, at least 2. Small calls then take the paths of large ones.
  int multiprocessors = 0;
};

class Gpu : public Device {
 public:
  using Device::Device;

  virtual const GpuInfo& info() const = 0;
  virtual int64_t free_bytes() const = 0;
  // A `GroupMaker` over NCCL, bootstrapped through the job. Each member needs a GPU of its own.
  virtual std::unique_ptr<Group> make_nccl_group(job::Job& job, int color, int key, const GroupUse& use) = 0;
  virtual DeviceProbe& probe() = 0;
};

std::unique_ptr<Gpu> make_gpu(const GpuOptions& options);

struct KernelFault {
  HopperKernel kernel;
  std::string problem;
};

// Sets each of Hopper's kernels that these options would use in that precision against the older one, on a
// small case. ptxas has miscompiled such kernels without a warning, which only a real card can show.
std::vector<KernelFault> try_hopper_kernels(const GpuOptions& options, Precision precision);

}  // namespace weft
