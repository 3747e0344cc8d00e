#include "run/runtime.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/log.hpp"
#include "core/staged_group.hpp"
#include "cpu/cpu_device.hpp"
#include "cpu/peak.hpp"
#include "job/gpu_table.hpp"
#include "job/signals.hpp"
#include "job/watchdog.hpp"
#include "mpi/bootstrap.hpp"
#include "mpi/nearest_gpu.hpp"
#include "options/resolve_layout.hpp"

namespace weft::run {
namespace {

constexpr double kPeakSeconds = 0.01;

// The variable by which Slurm says that this job step has GPUs, if it does.
const char* slurm_gpu_grant() {
  for (const char* name : {"SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE"}) {
    const char* value = std::getenv(name);
    const bool is_count = std::string_view(name).ends_with("ON_NODE");
    if (value != nullptr && *value != '\0' && !(is_count && std::string_view(value) == "0")) return name;
  }
  return nullptr;
}

// Training on the CPU by accident would waste a whole allocation, so `auto` does so only if no rank has a
// GPU.
bool decide_on_gpu(job::Job& job, bool required, const GpuSurvey& survey) {
  const bool has_gpu = !survey.gpus.empty();
  const int64_t with_gpu = job.sum(has_gpu ? 1 : 0);
  if (has_gpu) return true;
  if (required) refuse("train.device is \"cuda\", but {}; use train.device=cpu", survey.problem);
  if (const char* grant = slurm_gpu_grant()) {
    refuse("Slurm granted GPUs ({} is set), but {}; mend that, or give train.device=cpu", grant,
           survey.problem);
  }
  if (with_gpu > 0) {
    refuse("{} of the {} ranks {} a GPU, but for rank {} {}; give every rank one, or train.device=cpu",
           with_gpu, job.size(), with_gpu == 1 ? "has" : "have", job.rank(), survey.problem);
  }
  return false;
}

const GpuInfo& choose_gpu(job::Job& job, const std::vector<GpuInfo>& gpus) {
  std::vector<GpuAddress> addresses;
  addresses.reserve(gpus.size());
  for (const GpuInfo& gpu : gpus)
    addresses.push_back({gpu.uuid, gpu.pci_domain, gpu.pci_bus, gpu.pci_device});
  return gpus[nearest_gpu(job, addresses)];
}

// A task may see only its own GPU, as number 0, so it takes the UUID to tell two apart. NCCL lets ranks share
// a GPU if NCCL_HOSTID makes them look like different machines.
bool nccl_can_join(job::Job& job, const GpuInfo& gpu) {
  const char* host = std::getenv("NCCL_HOSTID");
  const std::vector<std::string> all = job.all_gather(gpu.uuid + (host != nullptr ? host : ""));
  return std::set(all.begin(), all.end()).size() == all.size();
}

// Those that are wrong on any rank's card: all ranks must compute alike.
std::set<HopperKernel> faulty_kernels(job::Job& job, const GpuInfo& gpu, const GpuOptions& options,
                                      Precision precision) {
  const std::vector<KernelFault> faults =
      gpu.needs_self_test() ? try_hopper_kernels(options, precision) : std::vector<KernelFault>{};
  std::set<HopperKernel> faulty;
  if (job.sum(std::ssize(faults)) == 0) return faulty;
  for (const HopperKernel kernel : kHopperKernels) {
    const auto own = std::ranges::find(faults, kernel, &KernelFault::kernel);
    const std::vector<std::string> problems = job.all_gather(own == faults.end() ? "" : own->problem);
    const auto first = std::ranges::find_if_not(problems, &std::string::empty);
    if (first == problems.end()) continue;
    faulty.insert(kernel);
    if (!job.leads()) continue;
    log_line(
        fmt::format("warning: on rank {}, {}. All ranks use the older, slower kernel. Build weft with "
                    "another CUDA release, and run weft doctor.",
                    first - problems.begin(), *first));
  }
  return faulty;
}

}  // namespace

MachineRequest machine_request(const options::Options::Train& settings) {
  return {
      .device = options::named<std::optional<DeviceKind>>(
          settings.device, {{"auto", std::nullopt}, {"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}}),
      .precision = settings.precision.empty() ? std::nullopt
                                              : std::optional(options::parse_precision(settings.precision)),
      .threads = static_cast<int>(settings.threads),
      .gemm = options::named<Gemm>(
          settings.gemm, {{"auto", Gemm::automatic}, {"weft", Gemm::weft}, {"cublas", Gemm::cublas}}),
      .deterministic = settings.deterministic,
      .timeout_seconds = settings.timeout_s};
}

Runtime::Runtime(bool catches_signals) : catches_signals_(catches_signals) {
  plug_closed_streams();
  // Streams that share one of CUDA's 8 default hardware queues lose their overlap. MPI may start the driver.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  const auto join = [&] { job_ = join_job(); };
  catches_signals ? job::catch_stop_signals(join) : join();
}

Runtime::~Runtime() { job_->watchdog().watch_device(nullptr); }

engine::Machine Runtime::open_machine(const MachineRequest& request) {
  check_launch(*job_);
  if (request.deterministic) {
    setenv("NCCL_ALGO", "Ring", 1);
    setenv("NCCL_NVLS_ENABLE", "0", 1);
  }
  // Alone, the other commands may rightly wait for ever, such as for the reader of their output.
  if (catches_signals_ || job_->size() > 1) job_->watchdog().watch(request.timeout_seconds);
  const int threads = request.threads > 0 ? request.threads : job_->rank_info().cores;
  if (request.device != DeviceKind::cpu) {
    const GpuSurvey survey = survey_gpus();
    if (decide_on_gpu(*job_, request.device.has_value(), survey))
      return open_gpu(choose_gpu(*job_, survey.gpus), request.gemm,
                      request.precision.value_or(Precision{DType::bf16}), threads);
  }
  if (request.gemm == Gemm::cublas && job_->leads())
    log_line("note: train.gemm=cublas applies only on a GPU");
  device_ = make_cpu_device(threads);
  transport_ = "MPI";
  const Precision precision = request.precision.value_or(Precision{});
  if (job_->leads()) options::note_emulated_fp8(precision, {}, "a CPU");
  return {
      .job = *job_,
      .device = *device_,
      .make_group = [this](int color, int key, const GroupUse& /*use*/) { return job_->split(color, key); },
      .precision = precision,
      .threads = threads,
      .peak_flops = cpu::measure_peak(threads, precision.compute_type, kPeakSeconds).flops};
}

engine::Machine Runtime::open_gpu(const GpuInfo& chosen, Gemm gemm, Precision precision, int threads) {
  const DeviceModel model{DeviceKind::cuda, chosen.architecture};
  options::check_precision(precision, model, chosen.name);
  if (job_->leads()) options::note_emulated_fp8(precision, model, "the " + chosen.name);
  GpuOptions options{.index = chosen.index, .gemm = gemm};
  options.without = faulty_kernels(*job_, chosen, options, precision);
  std::unique_ptr<Gpu> gpu = make_gpu(options);
  gpu_ = gpu.get();
  device_ = std::move(gpu);
  job_->watchdog().watch_device(&gpu_->probe());

  const bool shared = !nccl_can_join(*job_, chosen);
  transport_ = shared ? "MPI staged through the host" : "NCCL";
  const auto choices = job_->gather(fmt::format("gpu     rank {} (local rank {}) uses {}", job_->rank(),
                                                job_->rank_info().local_rank, device_->description()));
  for (const std::string& line : choices) log_line(line);
  if (shared && job_->leads())
    log_line("warning: some ranks share a GPU, so they use " + transport_ + " instead of NCCL");

  const job::GpuSheet* sheet = job::find_gpu_sheet(chosen.name);
  const std::vector<std::string> uuids = job_->all_gather(chosen.uuid);
  const auto sharers = static_cast<double>(std::count(uuids.begin(), uuids.end(), chosen.uuid));
  return {.job = *job_,
          .device = *device_,
          .make_group =
              [this, shared](int color, int key, const GroupUse& use) {
                return shared ? stage_through_host(*device_, job_->split(color, key))
                              : gpu_->make_nccl_group(*job_, color, key, use);
              },
          .precision = precision,
          .threads = threads,
          .peak_flops = sheet == nullptr ? 0 : sheet->flops(precision.compute_type) / sharers,
          .gpu_free_bytes = [this] { return gpu_->free_bytes() + gpu_->allocator().held_bytes(); }};
}

}  // namespace weft::run
