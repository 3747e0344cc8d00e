// Address space is reserved and opened with mmap and mprotect; pages become resident when first written.
#include "cpu/host_memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <atomic>

#include "base/error.hpp"
#include "base/range.hpp"

namespace weft::cpu {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;

// Empty if the system refuses.
std::span<std::byte> map(int64_t bytes, int protection) {
  void* data = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return {};
  return {static_cast<std::byte*>(data), static_cast<size_t>(bytes)};
}

// The aligned part of a mapping that was made one huge page longer than needed.
std::span<std::byte> huge_pages_of(std::span<std::byte> mapping) {
  const auto address = reinterpret_cast<intptr_t>(mapping.data());
  const auto pages = mapping.subspan(round_up(address, kHugePage) - address, mapping.size() - kHugePage);
  madvise(pages.data(), pages.size(), MADV_HUGEPAGE);  // Only advice: small pages work too.
  return pages;
}

int64_t machine_bytes() {
  struct sysinfo info{};
  if (sysinfo(&info) != 0) return int64_t{1} << 40;
  return static_cast<int64_t>((info.totalram + info.totalswap) * info.mem_unit);
}

bool address_space_is_limited() {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

// Halfway between the heap and the other mappings, which grow towards it from terabytes away. Each device of
// a process gets its own.
std::span<std::byte> unclaimed_addresses(int64_t bytes) {
  static std::atomic<int64_t> taken_bytes = 0;
  const std::span<std::byte> probe = map(1, PROT_NONE);
  munmap(probe.data(), probe.size());
  const intptr_t middle =
      (reinterpret_cast<intptr_t>(sbrk(0)) + reinterpret_cast<intptr_t>(probe.data())) / 2;
  const intptr_t start = round_up(middle, kHugePage) + taken_bytes.fetch_add(2 * bytes);
  return {reinterpret_cast<std::byte*>(start), static_cast<size_t>(bytes)};
}

}  // namespace

HostMemory::HostMemory() : reserves_(!address_space_is_limited()) {
  if (!reserves_) {
    usable_ = unclaimed_addresses(round_up(machine_bytes(), kHugePage));
    return;
  }
  for (int64_t pages = ceil_div(machine_bytes(), kHugePage); mapping_.empty(); pages /= 2) {
    if (pages == 0) fail("the system grants no address space for tensors");
    mapping_ = map((pages + 1) * kHugePage, PROT_NONE);
  }
  usable_ = huge_pages_of(mapping_);
}

HostMemory::~HostMemory() { munmap(mapping_.data(), mapping_.size()); }

bool HostMemory::open(std::span<std::byte> pages) {
  constexpr int kUsable = PROT_READ | PROT_WRITE;
  if (reserves_) return mprotect(pages.data(), pages.size(), kUsable) == 0;
  void* data = mmap(pages.data(), pages.size(), kUsable, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data != pages.data()) {
    if (data != MAP_FAILED) munmap(data, pages.size());
    return false;
  }
  madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
  mapping_ = usable_.first(mapping_.size() + pages.size());
  return true;
}

std::span<std::byte> HostMemory::grow(int64_t bytes) {
  if (bytes > std::ssize(usable_) - given_bytes_) return {};
  bytes = round_up(bytes, 256);
  const int64_t opened = round_up(given_bytes_, kHugePage);
  const int64_t lacking = round_up(given_bytes_ + bytes, kHugePage) - opened;
  if (lacking > 0 && !open(usable_.subspan(opened, lacking))) return {};
  given_bytes_ += bytes;
  return usable_.subspan(given_bytes_ - bytes, bytes);
}

// The address sanitizer knows the bounds of heap blocks only. Huge requests are left for the pool to refuse.
std::shared_ptr<void> HostMemory::unpooled([[maybe_unused]] int64_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  constexpr std::align_val_t kAligned{256};
  if (bytes <= int64_t{1} << 30)
    return {operator new(bytes, kAligned), [](void* block) { operator delete(block, kAligned); }};
#endif
  return nullptr;
}

void Scratch::reserve_bytes(int64_t bytes) {
  if (bytes <= bytes_) return;
  // A block that is meant to fill much of the L2 cache only fits there if its pages are contiguous.
  const bool huge = bytes >= kHugePage / 8;
  bytes = round_up(bytes, huge ? kHugePage : kHugePage / 32);
  const auto mapping = map(huge ? bytes + kHugePage : bytes, PROT_READ | PROT_WRITE);
  if (mapping.empty()) fail("out of memory: a kernel needed {} bytes of scratch space", bytes);
  data_ = {huge ? huge_pages_of(mapping).data() : mapping.data(),
           [mapping](void*) { munmap(mapping.data(), mapping.size()); }};
  bytes_ = bytes;
}

}  // namespace weft::cpu
