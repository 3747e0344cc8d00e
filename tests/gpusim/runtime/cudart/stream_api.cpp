// The CUDA runtime's functions for streams and events.
#include <cuda_runtime_api.h>

#include <map>
#include <memory>

#include "cudart/fault.hpp"
#include "cudart/streams.hpp"

using namespace weft::gpusim;

namespace {

struct Event {
  int device = 0;
  bool timed = false;
  bool polled = false;
  Clock clock;                   // Of its latest record.
  std::shared_ptr<Time> passed;  // When that record ran.
};

// Handles are serial numbers, so a destroyed one never comes back to life.
std::map<cudaEvent_t, Event>& events() {
  static auto* live = new std::map<cudaEvent_t, Event>;
  return *live;
}

Event& event_of(cudaEvent_t handle, const char* caller) {
  const auto found = events().find(handle);
  if (found == events().end()) fault("{}: {} is not a live event", caller, static_cast<void*>(handle));
  return found->second;
}

// The first query of new work says "not ready" and runs nothing, so that one glance is not a wait.
cudaError_t query(Lock& lock, const Clock& target, bool asked_before) {
  if (known_to_host().covers(target)) return cudaSuccess;
  return asked_before && poll(lock, target) ? cudaSuccess : cudaErrorNotReady;
}

}  // namespace

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  const Lock lock = lock_simulator();
  if (flags > cudaStreamNonBlocking) fault("cudaStreamCreate: flags {:#x} are not simulated", flags);
  *pStream = create_stream(flags == cudaStreamDefault);
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* pStream) {
  return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

// A priority promises no order.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  if (leastPriority != nullptr) *leastPriority = 0;
  if (greatestPriority != nullptr) *greatestPriority = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock = lock_simulator();
  destroy_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  const Lock lock = lock_simulator();
  if (flags != 0) fault("cudaStreamWaitEvent: flags {:#x} are not simulated", flags);
  order_after(stream_of(stream, __func__), event_of(event, __func__).clock);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Lock lock = lock_simulator();
  wait_for(lock, end_of(stream_of(stream, __func__)));
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  Lock lock = lock_simulator();
  Stream& queried = stream_of(stream, __func__);
  const uint64_t position = queried.tail[queried.number];
  return query(lock, end_of(queried), std::exchange(queried.polled_position, position) == position);
}

cudaError_t cudaDeviceSynchronize() {
  Lock lock = lock_simulator();
  wait_for(lock, end_of_device(current_device()));
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  const Lock lock = lock_simulator();
  if ((flags & ~(cudaEventDisableTiming | cudaEventBlockingSync)) != 0)
    fault("cudaEventCreate: flags {:#x} are not simulated", flags);
  static uintptr_t created = 0;
  *event = reinterpret_cast<cudaEvent_t>(++created);
  events()[*event] = {.device = current_device(), .timed = (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const Lock lock = lock_simulator();
  event_of(event, __func__);
  events().erase(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Lock lock = lock_simulator();
  Event& recorded = event_of(event, __func__);
  recorded.polled = false;
  recorded.passed = std::make_shared<Time>();
  recorded.clock =
      enqueue(stream_on_device(stream, recorded.device, __func__), __func__, {}, [passed = recorded.passed] {
        *passed = std::chrono::steady_clock::now();
        return true;
      });
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  Lock lock = lock_simulator();
  Event& queried = event_of(event, __func__);
  // A copy, since waiting lets other threads record the event again.
  return query(lock, Clock(queried.clock), std::exchange(queried.polled, true));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Lock lock = lock_simulator();
  wait_for(lock, Clock(event_of(event, __func__).clock));
  return cudaSuccess;
}

// The time that the simulation took, which says nothing about a GPU.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  const Lock lock = lock_simulator();
  const Event& first = event_of(start, __func__);
  const Event& last = event_of(end, __func__);
  for (const Event* event : {&first, &last}) {
    if (!event->timed || !event->passed) fault("cudaEventElapsedTime: an event is untimed or never recorded");
    if (!known_to_host().covers(event->clock)) return cudaErrorNotReady;
  }
  *ms = std::chrono::duration<float, std::milli>(*last.passed - *first.passed).count();
  return cudaSuccess;
}
