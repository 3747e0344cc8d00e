// The job and the device of this process. They outlive a command's errors, because transfers that are still
// in flight write into the device's memory until the job has ended.
#pragma once

#include <memory>

#include "train/options.hpp"
#include "train/session.hpp"

namespace weft {

class Runtime {
 public:
  Runtime();

  Job& job() const { return *job_; }
  // Opens the device that the settings ask for, and fills in those that depend on it. Once per process.
  Machine open_machine(Options::Train& settings);

 private:
  std::unique_ptr<Job> job_;
  std::unique_ptr<Device> device_;
};

}  // namespace weft
