#include "core/device.hpp"

#include <chrono>

#include "base/activity.hpp"
#include "base/error.hpp"

namespace weft::inline core {
namespace {

struct HostEvent final : Event {
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();

  double seconds_after(const Event& earlier) const override {
    return std::chrono::duration<double>(time - static_cast<const HostEvent&>(earlier).time).count();
  }
};

}  // namespace

DeviceHints Device::hints() const { return hints_of(model().kind); }

void Device::run_activation_of(const Matmul& call) {
  if (call.activated) activate({call.activation, call.c, call.activated});
  if (call.preactivation)
    activate_backward({call.activation, call.preactivation, call.c, call.preactivation});
}

void Device::download_while(const Tensor& from, void* host, const std::function<void()>& meanwhile) {
  download(from, host);
  meanwhile();
}

std::unique_ptr<Event> Device::record_event() { return std::make_unique<HostEvent>(); }

Tensor Device::allocate(DType dtype, int64_t rows, int64_t cols, Purpose purpose) {
  WEFT_ASSERT(rows >= 0 && cols >= 0);
  note_progress();  // Every layer allocates, so a long step is not taken for a hang.
  int64_t bytes = 0;
  if (__builtin_mul_overflow(rows, cols * size_of(dtype), &bytes)) {
    fail("a tensor of {} by {} elements is too large for any device", rows, cols);
  }
  std::shared_ptr<void> block = allocator_.allocate(bytes, purpose);
  Tensor tensor = Tensor::borrow(block.get(), dtype, rows, cols);
  tensor.owner = std::move(block);
  return tensor;
}

Tensor Device::zeros(DType dtype, int64_t rows, int64_t cols, Purpose purpose) {
  Tensor tensor = allocate(dtype, rows, cols, purpose);
  zero(tensor);
  return tensor;
}

Tensor Device::indices(const std::vector<int32_t>& values, int64_t cols) {
  Tensor tensor = allocate(DType::i32, std::ssize(values) / cols, cols);
  upload(values.data(), tensor);
  return tensor;
}

}  // namespace weft::inline core
