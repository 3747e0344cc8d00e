// A fault ends its process, so each scenario runs in a fresh one and is judged by its status and message.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>
#include <vector>

namespace weft::gpusim {

using Scenario = std::function<void()>;
using Floats = std::vector<float>;

void expect_success(const Scenario& scenario);
void expect_fault(const Scenario& scenario, const char* pattern);
// The scenario faults with its bug planted, and succeeds without.
void expect_caught(const std::function<void(bool planted)>& scenario, const char* pattern);

// The rest is for use inside a scenario.

[[noreturn]] void end_unmet(const char* condition, int line);
#define REQUIRE(condition) ((condition) ? void() : ::weft::gpusim::end_unmet(#condition, __LINE__))

// Runs each rank in a process of its own, and exits with the worst status.
[[noreturn]] void run_ranks(int ranks, const std::function<void(int rank)>& body);

void set_variable(const char* name, const std::string& value);
cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking);
cudaEvent_t record_event(cudaStream_t stream);
float* device_floats(size_t count);
float* pinned_floats(size_t count);
// Both wait until the copy is over.
float* upload(const Floats& values);
Floats download(const float* values, size_t count, cudaStream_t stream = nullptr);

// kernels.cu. One thread for each value.
void launch_add_one(float* values, int count, cudaStream_t stream);
void launch_idle(dim3 grid, dim3 block, size_t shared_bytes);  // Compiled for at most 256 threads.
void allow_idle_shared_bytes(int bytes);

}  // namespace weft::gpusim
