// The job and the device of this process. They outlive a command's errors, because transfers that are still
// in flight write into the device's memory until the job has ended.
#pragma once

#include <memory>

#include "cuda/gpu.hpp"
#include "options/options.hpp"
#include "run/session.hpp"

namespace weft::cli {

class Runtime {
 public:
  // With `catches_signals`, those of job/signals.hpp no longer end the process.
  explicit Runtime(bool catches_signals = false);
  ~Runtime();
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  job::Job& job() const { return *job_; }
  // Opens the device that the settings ask for, and fills in those that depend on it. Once per process.
  engine::Machine open_machine(options::Options::Train& settings);
  // Null on the CPU.
  Gpu* gpu() const { return gpu_; }
  // What the groups send through, for people.
  const std::string& transport() const { return transport_; }

 private:
  engine::Machine open_gpu(const GpuInfo& chosen, const options::Options::Train& settings);

  bool catches_signals_;
  std::unique_ptr<job::Job> job_;
  std::unique_ptr<Device> device_;
  Gpu* gpu_ = nullptr;
  std::string transport_;
};

}  // namespace weft::cli
