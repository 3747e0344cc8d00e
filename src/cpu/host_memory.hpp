// Memory from the operating system, on huge pages where it grants them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/allocator.hpp"

namespace weft::cpu {

// One stretch of address space, as large as the machine's memory, that is made usable from the front.
// Under `ulimit -v` a reservation would count, so there the stretch is only chosen, and mapped as it is used.
class HostMemory final : public MemorySource {
 public:
  HostMemory();
  ~HostMemory() override;
  HostMemory(const HostMemory&) = delete;
  HostMemory& operator=(const HostMemory&) = delete;

  std::span<std::byte> grow(int64_t bytes) override;
  bool contiguous() const override { return true; }
  std::shared_ptr<void> unpooled(int64_t bytes) override;

 private:
  bool open(std::span<std::byte> pages);

  bool reserves_ = true;
  std::span<std::byte> mapping_;
  std::span<std::byte> usable_;  // Whole huge pages.
  int64_t given_bytes_ = 0;
};

// Room for a kernel's temporary values. It keeps the largest size that was asked for.
class Scratch {
 public:
  // Aligned to a cache line. Growing discards the contents.
  template <class T>
  T* reserve(int64_t count) {
    reserve_bytes(count * int64_t{sizeof(T)});
    return as<T>();
  }
  template <class T>
  T* as() const {
    return static_cast<T*>(data_.get());
  }

 private:
  void reserve_bytes(int64_t bytes);

  std::shared_ptr<void> data_;
  int64_t bytes_ = 0;
};

}  // namespace weft::cpu
