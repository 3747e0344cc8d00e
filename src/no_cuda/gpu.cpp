// What cuda/gpu.hpp answers in a build without the CUDA toolkit.
#include "cuda/gpu.hpp"

#include "base/error.hpp"

namespace weft {
namespace {

constexpr const char* kProblem = "this weft was built without the CUDA toolkit";

}  // namespace

GpuSurvey survey_gpus() { return {.problem = kProblem, .versions = "none"}; }
std::string nccl_version() { refuse("{}", kProblem); }
std::unique_ptr<Gpu> make_gpu(const GpuOptions& /*options*/) { refuse("{}", kProblem); }
std::vector<KernelFault> try_hopper_kernels(const GpuOptions& /*options*/, Precision /*precision*/) {
  return {};
}

}  // namespace weft
