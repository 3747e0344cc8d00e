#include "core/allocator.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/range.hpp"
#include "base/strings.hpp"
#include "core/out_of_memory.hpp"

namespace weft::inline core {
namespace {

constexpr int64_t kAlignment = 256;

}  // namespace

std::shared_ptr<void> Allocator::allocate(int64_t bytes, Purpose purpose) {
  std::shared_ptr<void> apart = source_->unpooled(std::max<int64_t>(bytes, 1));
  // A contiguous pool costs only addresses while it is unused, so it goes on keeping the accounts.
  if (apart && !source_->contiguous()) return apart;
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  if (free_by_size_.lower_bound({bytes, 0}) == free_by_size_.end()) grow(bytes, purpose);
  const auto [size, address] = *free_by_size_.lower_bound({bytes, 0});
  remove_free(address, size);
  if (size > bytes) add_free(address + bytes, size - bytes);

  int64_t& used = used_bytes_.at(static_cast<size_t>(purpose));
  used += bytes;
  const auto span = std::prev(spans_.upper_bound(address));
  void* const data = apart ? apart.get() : span->second + (address - span->first);
  return {data, [this, &used, begin = address, bytes, apart](void*) {
            used -= bytes;
            add_free(begin, bytes);
          }};
}

void Allocator::grow(int64_t bytes, Purpose purpose) {
  int64_t lacking = bytes;
  if (!source_->contiguous()) {
    end_ += kAlignment;
  } else if (!free_by_address_.empty()) {
    const auto [begin, size] = *free_by_address_.rbegin();
    if (begin + size == end_) lacking -= size;
  }
  const std::span<std::byte> span = source_->grow(lacking);
  if (span.empty()) run_out(bytes, purpose);
  spans_[end_] = span.data();
  add_free(end_, std::ssize(span));
  end_ += std::ssize(span);
  held_bytes_ += std::ssize(span);
}

void Allocator::add_free(Address begin, int64_t bytes) {
  if (const auto after = free_by_address_.find(begin + bytes); after != free_by_address_.end()) {
    bytes += after->second;
    remove_free(after->first, after->second);
  }
  if (auto before = free_by_address_.lower_bound(begin); before != free_by_address_.begin()) {
    const auto [other, size] = *--before;
    if (other + size == begin) {
      remove_free(other, size);
      begin = other;
      bytes += size;
    }
  }
  free_by_address_[begin] = bytes;
  free_by_size_.emplace(bytes, begin);
}

void Allocator::remove_free(Address begin, int64_t bytes) {
  free_by_address_.erase(begin);
  free_by_size_.erase({bytes, begin});
}

void Allocator::run_out(int64_t bytes, Purpose purpose) const {
  std::array<int64_t, kPurposes> wanted = used_bytes_;
  wanted.at(static_cast<size_t>(purpose)) += bytes;
  const std::string message = fmt::format("out of memory: {} more was needed for {}, with {} held.",
                                          format_bytes(bytes), describe(purpose), format_bytes(held_bytes_));
  throw OutOfMemory(message, wanted);
}

}  // namespace weft::inline core
