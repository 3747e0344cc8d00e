// Memory and kernels on one processor. Calls come from one thread and take effect in order, but may return
// before they have run: only the downloads and `synchronize` make the host wait.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/allocator.hpp"
#include "core/device_traits.hpp"
#include "core/ops/ops.hpp"
#include "core/tensor.hpp"

namespace weft::inline core {

// The time at which a device got to some point in its work.
class Event {
 public:
  virtual ~Event() = default;
  // Both are from one device, which has passed them.
  virtual double seconds_after(const Event& earlier) const = 0;
};

class Device {
 public:
  explicit Device(std::unique_ptr<MemorySource> source) : allocator_(std::move(source)) {}
  virtual ~Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  // For logs, such as "cpu (AVX2, 8 threads)".
  virtual std::string description() const = 0;
  virtual DeviceModel model() const = 0;
  DeviceHints hints() const;

  // Dense, aligned to 256 bytes, and not initialised. The device must outlive it.
  Tensor allocate(DType dtype, int64_t rows, int64_t cols, Purpose purpose = Purpose::activations);
  Tensor allocate_like(const Tensor& other) { return allocate(other.dtype, other.rows, other.cols); }
  Tensor zeros(DType dtype, int64_t rows, int64_t cols, Purpose purpose = Purpose::activations);
  // i32 [values.size() / cols, cols]
  Tensor indices(const std::vector<int32_t>& values, int64_t cols = 1);
  const Allocator& allocator() const { return allocator_; }

  // The host's side is dense and of the tensor's type, and is free again when the call returns.
  virtual void upload(const void* host, const Tensor& to) = 0;
  virtual void download(const Tensor& from, void* host) = 0;
  // The same, but the host does not wait for the work that `meanwhile` queues, which keeps the device busy.
  virtual void download_while(const Tensor& from, void* host, const std::function<void()>& meanwhile);
  virtual void synchronize() = 0;
  // By default the host's clock, which is right for a device whose calls have run when they return.
  virtual std::unique_ptr<Event> record_event();

  virtual void zero(const Tensor& x) = 0;
  // Between equal types, or between fp32 and a 16-bit float.
  virtual void copy(const Tensor& from, const Tensor& to) = 0;

#define WEFT_DECLARE(Op, name) virtual void name(const Op& call) = 0;
  WEFT_OPS(WEFT_DECLARE)
#undef WEFT_DECLARE

  // For a device that has not fused it: the call's activation, if it has one, once c is stored.
  void run_activation_of(const Matmul& call);

 private:
  Allocator allocator_;
};

}  // namespace weft::inline core
