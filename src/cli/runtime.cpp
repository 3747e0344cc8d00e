#include "cli/runtime.hpp"

#include "cpu/cpu_device.hpp"
#include "mpi/bootstrap.hpp"

namespace weft {

Runtime::Runtime() : job_(join_job()) {}

Machine Runtime::open_machine(Options::Train& settings) {
  settings.device = "cpu";
  if (settings.precision.empty()) settings.precision = "fp32";
  if (settings.threads == 0) settings.threads = job_->seat().cores;
  device_ = make_cpu_device(static_cast<int>(settings.threads));
  return {*job_, *device_, [this](int color, int key) { return job_->split(color, key); }};
}

}  // namespace weft
