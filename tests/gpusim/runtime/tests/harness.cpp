// Runs scenarios as GoogleTest death tests.
#include "harness.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cudart/fault.hpp"

namespace weft::gpusim {
namespace {

[[noreturn]] void run_and_exit(const Scenario& scenario) {
  scenario();
  std::exit(0);
}

// A scenario is forked from a process that has not yet touched the simulator, so it may choose the settings.
void expect_ending(const Scenario& scenario, int status, const std::string& pattern) {
  EXPECT_EXIT(run_and_exit(scenario), testing::ExitedWithCode(status), pattern);
}

}  // namespace

void expect_success(const Scenario& scenario) { expect_ending(scenario, 0, "^$"); }

void expect_fault(const Scenario& scenario, const char* pattern) {
  expect_ending(scenario, fault_exit_status, std::string("gpusim fault: .*") + pattern);
}

void expect_caught(const std::function<void(bool planted)>& scenario, const char* pattern) {
  expect_success([&] { scenario(false); });
  expect_fault([&] { scenario(true); }, pattern);
}

void end_unmet(const char* condition, int line) {
  std::fprintf(stderr, "line %d requires %s\n", line, condition);
  _exit(1);
}

void run_ranks(int ranks, const std::function<void(int rank)>& body) {
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) run_and_exit([&] { body(rank); });
  }
  int worst = 0;
  for (int status = 0; wait(&status) > 0;)
    worst = std::max(worst, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
  _exit(worst);
}

void set_variable(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

cudaStream_t new_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, flags);
  return stream;
}

cudaEvent_t record_event(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  cudaEventCreate(&event);
  cudaEventRecord(event, stream);
  return event;
}

float* device_floats(size_t count) {
  void* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, count * sizeof(float)) == cudaSuccess);
  return static_cast<float*>(memory);
}

float* pinned_floats(size_t count) {
  void* memory = nullptr;
  REQUIRE(cudaMallocHost(&memory, count * sizeof(float)) == cudaSuccess);
  return static_cast<float*>(memory);
}

float* upload(const Floats& values) {
  float* copy = device_floats(values.size());
  cudaMemcpy(copy, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice);
  cudaStreamSynchronize(nullptr);
  return copy;
}

Floats download(const float* values, size_t count, cudaStream_t stream) {
  Floats copy(count);
  cudaMemcpyAsync(copy.data(), values, count * sizeof(float), cudaMemcpyDeviceToHost, stream);
  return copy;
}

}  // namespace weft::gpusim
