// Owners of CUDA's streams and events.
#pragma once

#include <memory>

#include "base/activity.hpp"
#include "cuda/queue.hpp"

namespace weft::cuda {

using Stream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;
using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

// An urgent stream's blocks go first, so that communication is not queued behind a large kernel.
inline Stream make_stream(bool urgent) {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? highest : lowest),
        "cudaStreamCreate");
  return {stream, cudaStreamDestroy};
}

// Happens when the work that is now queued on `stream` is done.
inline Event record_event(cudaStream_t stream, unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t raw = nullptr;
  check(cudaEventCreateWithFlags(&raw, flags), "cudaEventCreate");
  Event event(raw, cudaEventDestroy);
  check(cudaEventRecord(raw, stream), "cudaEventRecord");
  return event;
}

inline void wait_for(cudaStream_t stream, const Event& event) {
  check(cudaStreamWaitEvent(stream, event.get(), 0), "cudaStreamWaitEvent");
}

constexpr const char* kOwnGpu = "a wait for its own GPU";

inline void wait_on_host(const Event& event) {
  const Waiting waiting(kOwnGpu, nullptr);
  check(cudaEventSynchronize(event.get()), "a kernel");
}

inline double seconds_between(const Event& earlier, const Event& later) {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, earlier.get(), later.get()), "cudaEventElapsedTime");
  return milliseconds / 1e3;
}

}  // namespace weft::cuda
