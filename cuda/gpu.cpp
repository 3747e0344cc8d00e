#include "cuda/gpu.hpp"

#include "base/activity.hpp"
#include "base/error.hpp"
#include "base/strings.hpp"
#include "cuda/kernels/common/launchers.hpp"
#include "cuda/memory.hpp"
#include "cuda/nccl_calls.hpp"
#include "cuda/ops.hpp"

namespace weft {
namespace {

using cuda::check;

constexpr int kOldestArchitecture = 80;
constexpr int64_t kCounters = 3;
// A bucket. The simulator has one algorithm for all sizes.
constexpr int64_t kWarmUpBytes = int64_t{32} << 20;

GpuInfo read_info(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
  GpuInfo info{.index = index,
               .name = properties.name,
               .architecture = 10 * properties.major + properties.minor,
               .multiprocessors = properties.multiProcessorCount,
               .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
               .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
               .pci_domain = properties.pciDomainID,
               .pci_bus = properties.pciBusID,
               .pci_device = properties.pciDeviceID};
  for (const char byte : properties.uuid.bytes)
    info.uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return info;
}

std::string version_text(int code) {
  return code == 0 ? "none" : fmt::format("{}.{}", code / 1000, code / 10 % 100);
}

class StreamEvent final : public Event {
 public:
  explicit StreamEvent(cudaStream_t stream) : event_(cuda::record_event(stream, cudaEventDefault)) {}
  double seconds_after(const Event& earlier) const override {
    return cuda::seconds_between(static_cast<const StreamEvent&>(earlier).event_, event_);
  }

 private:
  cuda::Event event_;
};

class CudaDevice final : public Gpu {
 public:
  CudaDevice(const GpuOptions& options, GpuInfo info)
      : Gpu(cuda::make_gpu_memory(options.pools_memory)),
        info_(std::move(info)),
        ops_(options, info_.architecture) {
    if (options.multiprocessors > 0) queue_.multiprocessors = options.multiprocessors;
    cuda::zero_bytes(stream_.get(), Tensor::borrow(counters_.get(), DType::i32, 1, kCounters));
    queue_.tickets = static_cast<unsigned*>(counters_.get());
    queue_.gemm_counters = queue_.tickets + 1;
  }
  ~CudaDevice() override { cudaStreamSynchronize(stream_.get()); }

  const GpuInfo& info() const override { return info_; }
  std::string description() const override {
    return fmt::format("cuda:{} ({}, sm_{}, {})", info_.index, info_.name, info_.architecture,
                       format_bytes(info_.memory_bytes));
  }
  DeviceModel model() const override {
    return {DeviceKind::cuda, info_.architecture, queue_.multiprocessors};
  }
  int64_t free_bytes() const override {
    size_t unused = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&unused, &total), "cudaMemGetInfo");
    return static_cast<int64_t>(unused);
  }

  std::unique_ptr<Group> make_nccl_group(job::Job& job, int color, int key, const GroupUse& use) override {
    return cuda::make_nccl_group(*job.split(color, key), use, calls_,
                                 info_.is_simulated() ? 0 : kWarmUpBytes);
  }
  DeviceProbe& probe() override { return calls_; }

  void upload(const void* host, const Tensor& to) override {
    uploader_.upload(static_cast<const std::byte*>(host), to);
  }
  void download(const Tensor& from, void* host) override {
    const Waiting waiting(cuda::kOwnGpu, nullptr);
    cuda::copy_bytes(stream_.get(), from, Tensor::borrow(host, from.dtype, from.rows, from.cols),
                     cudaMemcpyDeviceToHost);
    check(cudaStreamSynchronize(stream_.get()), "a download");
    calls_.settle();
  }
  void download_while(const Tensor& from, void* host, const std::function<void()>& meanwhile) override {
    downloader_.download(from, host, meanwhile);
  }
  void synchronize() override {
    cuda::wait_on_host(cuda::record_event(stream_.get()));
    calls_.settle();
  }
  std::unique_ptr<Event> record_event() override { return std::make_unique<StreamEvent>(stream_.get()); }

  void zero(const Tensor& x) override { cuda::zero_bytes(stream_.get(), x); }
  void copy(const Tensor& from, const Tensor& to) override {
    if (from.dtype != to.dtype) return cuda::copy(queue_, from, to);
    cuda::copy_bytes(stream_.get(), from, to, cudaMemcpyDeviceToDevice);
  }
#define WEFT_DEFINE(Op, name) \
  void name(const Op& call) override { ops_.name(queue_, call); }
  WEFT_OPS(WEFT_DEFINE)
#undef WEFT_DEFINE

 private:
  GpuInfo info_;
  cuda::Stream stream_ = cuda::make_stream(false);
  cuda::Queue queue_{*this, stream_.get(), info_.multiprocessors, info_.architecture, info_.shared_bytes};
  cuda::NcclCalls calls_{info_.index, stream_.get()};
  cuda::Uploader uploader_{stream_.get()};
  cuda::Downloader downloader_{stream_.get()};
  std::shared_ptr<void> counters_ = cuda::allocate_apart(kCounters * sizeof(unsigned));
  cuda::Ops ops_;
};

}  // namespace

GpuSurvey survey_gpus() {
  int runtime = 0;
  int driver = 0;
  cudaRuntimeGetVersion(&runtime);
  cudaDriverGetVersion(&driver);
  GpuSurvey survey{.versions =
                       fmt::format("runtime {}, driver {}", version_text(runtime), version_text(driver))};
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess || count == 0) {
    survey.problem =
        driver == 0
            ? "no NVIDIA driver is installed"
            : fmt::format("{} ({})", cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status),
                          survey.versions);
    return survey;
  }
  for (int index = 0; index < count; ++index) {
    const GpuInfo info = read_info(index);
    if (info.architecture >= kOldestArchitecture) {
      survey.gpus.push_back(info);
    } else {
      survey.problem = fmt::format("{} is sm_{}, and weft needs sm_{} or newer", info.name, info.architecture,
                                   kOldestArchitecture);
    }
  }
  return survey;
}

std::unique_ptr<Gpu> make_gpu(const GpuOptions& options) {
  if (const cudaError_t status = cudaSetDevice(options.index); status != cudaSuccess) {
    refuse("GPU {} cannot be opened: {}", options.index, cudaGetErrorString(status));
  }
  const GpuInfo info = read_info(options.index);
  // At the first launch this would be a failure, which Slurm's scripts try again.
  if (const cudaError_t status = cuda::try_loading_a_kernel();
      status == cudaErrorUnsupportedPtxVersion || status == cudaErrorNoKernelImageForDevice) {
    refuse(
        "this weft has no code that the {} can run: {}. Build it with sm_{} in WEFT_CUDA_TARGETS, or update "
        "the driver",
        info.name, cudaGetErrorString(status), info.architecture);
  }
  return std::make_unique<CudaDevice>(options, info);
}

}  // namespace weft
