// The job and the device of this process. They outlive a command's errors, because transfers that are still
// in flight write into the device's memory until the job has ended.
#pragma once

#include <memory>
#include <optional>

#include "cuda/gpu.hpp"
#include "engine/machine.hpp"
#include "options/options.hpp"

namespace weft::run {

// What is absent, or 0, is left to the machine.
struct MachineRequest {
  std::optional<DeviceKind> device{};
  std::optional<Precision> precision{};
  int threads = 0;
  Gemm gemm = Gemm::automatic;
  bool deterministic = false;
  double timeout_seconds = 600;
};

MachineRequest machine_request(const options::Options::Train& settings);

class Runtime {
 public:
  // With `catches_signals`, those of job/signals.hpp no longer end the process.
  explicit Runtime(bool catches_signals = false);
  ~Runtime();
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  job::Job& job() const { return *job_; }
  // Collective, and once per process.
  engine::Machine open_machine(const MachineRequest& request);
  // Null on the CPU.
  Gpu* gpu() const { return gpu_; }
  // What the groups send through, for people.
  const std::string& transport() const { return transport_; }

 private:
  engine::Machine open_gpu(const GpuInfo& chosen, Gemm gemm, Precision precision, int threads);

  bool catches_signals_;
  std::unique_ptr<job::Job> job_;
  std::unique_ptr<Device> device_;
  Gpu* gpu_ = nullptr;
  std::string transport_;
};

}  // namespace weft::run
