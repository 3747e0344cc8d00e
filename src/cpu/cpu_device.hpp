// The Device that runs on the host's processors. Its kernels have finished when they return.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.hpp"

namespace weft {

// The instruction sets that this build has kernels for and this processor can run, the fastest first.
std::vector<std::string> cpu_instruction_sets();

// `threads` counts the calling thread. An empty `instruction_set` means the fastest.
std::unique_ptr<Device> make_cpu_device(int threads, const std::string& instruction_set = "");

}  // namespace weft
