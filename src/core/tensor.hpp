// A view of a row-major matrix in a device's memory. Views share ownership of their allocation, so a
// queued transfer or a deferred weight gradient keeps its operands alive just by holding them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/range.hpp"
#include "core/dtype.hpp"

namespace weft::inline core {

struct Tensor {
  std::byte* data = nullptr;  // Null only for an absent tensor; one with zero rows has an address.
  DType dtype = DType::fp32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // Elements from one row to the next.
  std::shared_ptr<void> owner;

  // A dense view of memory that the caller keeps alive.
  static Tensor borrow(void* data, DType dtype, int64_t rows, int64_t cols);

  explicit operator bool() const { return data != nullptr; }
  int64_t size() const { return rows * cols; }
  int64_t bytes() const { return size() * size_of(dtype); }
  bool dense() const { return stride == cols || rows <= 1; }
  // As 16-byte accesses need. An absent tensor has them too.
  bool has_aligned_rows() const {
    return (reinterpret_cast<uintptr_t>(data) | static_cast<uintptr_t>(stride * size_of(dtype))) % 16 == 0;
  }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  Tensor slice(const Box& box) const;
  Tensor slice_rows(Range range) const { return slice({range, {0, cols}}); }
  Tensor slice_cols(Range range) const { return slice({{0, rows}, range}); }
  // These need a dense tensor.
  Tensor reshape(int64_t new_rows, int64_t new_cols) const;
  Tensor flat() const { return reshape(1, size()); }
};

// Absent tensors have none.
template <class... Tensors>
int64_t bytes_in(const Tensors&... tensors) {
  return (tensors.bytes() + ...);
}

}  // namespace weft::inline core
