#include "cuda/nccl_calls.hpp"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

namespace weft::cuda {
namespace {

class Completion final : public Handle::Pending {
 public:
  Completion(cudaStream_t compute, std::shared_ptr<NcclCalls::Call> call)
      : compute_(compute), call_(std::move(call)) {}
  void wait() override {
    if (timing_waits()) call_->stalled = record_event(compute_, cudaEventDefault);
    wait_for(compute_, call_->done);
    if (timing_waits()) call_->resumed = record_event(compute_, cudaEventDefault);
    call_->awaited = true;
  }

 private:
  cudaStream_t compute_;
  std::shared_ptr<NcclCalls::Call> call_;
};

// Work that is about to end holds nothing up.
bool ends_soon(const std::function<cudaError_t()>& query) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
  while (query() != cudaSuccess) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::yield();
  }
  return true;
}

bool ends_soon(const Event& event) {
  return ends_soon([&] { return cudaEventQuery(event.get()); });
}

}  // namespace

Handle NcclCalls::add(Call call, std::vector<Tensor> tensors) {
  const std::lock_guard guard(mutex_);
  calls_.push_back(std::make_shared<Call>(std::move(call)));
  return {std::make_unique<Completion>(compute_, calls_.back()), std::move(tensors)};
}

void NcclCalls::settle() {
  std::vector<std::shared_ptr<Call>> over;  // Nothing may call the driver under the lock.
  {
    const std::lock_guard guard(mutex_);
    const auto awaited =
        std::ranges::stable_partition(calls_, [](const auto& call) { return !call->awaited; });
    over.assign(awaited.begin(), awaited.end());
    calls_.erase(awaited.begin(), awaited.end());
  }
  for (const std::shared_ptr<Call>& call : over) {
    if (call->stalled && call->resumed) record_wait(seconds_between(*call->stalled, *call->resumed));
  }
}

void NcclCalls::add_group(const Group& group, std::function<std::string()> failure) {
  const std::lock_guard guard(mutex_);
  failures_[&group] = std::move(failure);
}

void NcclCalls::remove_group(const Group& group) {
  const std::lock_guard guard(mutex_);
  failures_.erase(&group);
}

std::string NcclCalls::failure() {
  const std::lock_guard guard(mutex_);
  for (const auto& [group, failure] : failures_) {
    if (std::string text = failure(); !text.empty()) return text;
  }
  return {};
}

// All ranks make their calls in one order, so the first that has not ended holds up the rest.
Wait NcclCalls::holdup() {
  cudaSetDevice(device_);
  std::unique_lock guard(mutex_);
  const std::vector<std::shared_ptr<Call>> calls = calls_;
  guard.unlock();
  const auto first = std::ranges::find_if(calls, [](const auto& call) { return !ends_soon(call->done); });
  const std::shared_ptr<Call> before = std::exchange(last_holdup_, first == calls.end() ? nullptr : *first);
  if (before != last_holdup_ && std::ranges::find(calls, before) != calls.end()) note_progress();
  if (last_holdup_ && ends_soon(last_holdup_->ready)) return wait_in(last_holdup_->name, last_holdup_->group);
  return ends_soon([&] { return cudaStreamQuery(compute_); }) ? Wait{} : wait_in(kOwnGpu, nullptr);
}

}  // namespace weft::cuda
