// The Device that runs on the host's processors. Its kernels have finished when they return.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "cpu/bf16_units.hpp"

namespace weft {

// The instruction sets that this build has kernels for and this processor can run, the fastest first. A name
// such as "AVX-512 + AMX" is the set before the plus, with bf16 GEMMs on the unit after it.
std::vector<std::string> cpu_instruction_sets();

// `threads` counts the calling thread. An empty `instruction_set` means the fastest.
std::unique_ptr<Device> make_cpu_device(int threads, const std::string& instruction_set = "");
// The fastest, but with bf16 GEMMs on `unit`, which may be a model of one.
std::unique_ptr<Device> make_cpu_device(int threads, const cpu::Bf16Unit& unit);

}  // namespace weft
