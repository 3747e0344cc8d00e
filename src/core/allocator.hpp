// The one allocator of a device: best fit over memory that it takes from the system and keeps. A step repeats
// the requests of the one before, so the steady state asks the system for nothing.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

namespace weft::inline core {

enum class Purpose : uint8_t { weights, gradients, optimizer, activations, workspace };
constexpr size_t kPurposes = 5;

// Where a device's memory comes from. It is given back when the source is destroyed.
class MemorySource {
 public:
  virtual ~MemorySource() = default;
  // At least `bytes` more, in a multiple of 256 and aligned to it; empty if there is no more.
  virtual std::span<std::byte> grow(int64_t bytes) = 0;
  // Whether each new span continues the one before, so that a block may lie across both.
  virtual bool contiguous() const = 0;
  // A source may hand out a block by itself instead, so that tools can see an access beyond its end.
  virtual std::shared_ptr<void> unpooled(int64_t /*bytes*/) { return nullptr; }
};

class Allocator {
 public:
  explicit Allocator(std::unique_ptr<MemorySource> source) : source_(std::move(source)) {}

  // The block is free again when the last owner lets go. Throws `OutOfMemory` if the device is full.
  std::shared_ptr<void> allocate(int64_t bytes, Purpose purpose);

  // All that was ever taken from the system, which is therefore also the peak.
  int64_t held_bytes() const { return held_bytes_; }
  int64_t used_bytes(Purpose purpose) const { return used_bytes_.at(static_cast<size_t>(purpose)); }

 private:
  // Addresses are numbered by the allocator, with a gap between unrelated spans. Choices therefore do not
  // depend on where the system puts things.
  using Address = int64_t;

  void grow(int64_t bytes, Purpose purpose);
  void add_free(Address begin, int64_t bytes);
  void remove_free(Address begin, int64_t bytes);
  [[noreturn]] void run_out(int64_t bytes, Purpose purpose) const;

  std::unique_ptr<MemorySource> source_;
  std::map<Address, std::byte*> spans_;
  std::map<Address, int64_t> free_by_address_;
  std::set<std::pair<int64_t, Address>> free_by_size_;
  Address end_ = 0;
  int64_t held_bytes_ = 0;
  std::array<int64_t, kPurposes> used_bytes_{};
};

}  // namespace weft::inline core
