// Shared files and futexes.
#include "nccl/mailbox.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <map>

#include "cudart/fault.hpp"

namespace weft::gpusim {
namespace {

std::string path_of(SharedFile file) { return fmt::format("/proc/{}/fd/{}", file.process, file.descriptor); }

[[noreturn]] void system_fault(const char* action) {
  fault("NCCL cannot {} shared memory: {}", action, std::strerror(errno));
}

}  // namespace

SharedFile SharedFile::create(uint64_t bytes) {
  const int created = memfd_create("gpusim", MFD_CLOEXEC);
  if (created < 0 || ftruncate(created, static_cast<off_t>(bytes)) != 0) system_fault("create");
  return {getpid(), created};
}

int SharedFile::open() const { return ::open(path_of(*this).c_str(), O_RDWR | O_CLOEXEC); }

bool SharedFile::exists() const { return access(path_of(*this).c_str(), F_OK) == 0; }

void* map_shared(int descriptor, uint64_t bytes) {
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (mapped == MAP_FAILED) system_fault("map");
  return mapped;
}

void Doorbell::ring() {
  ++rings_;
  syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Doorbell::sleep_unless_rung_since(uint32_t seen, std::chrono::milliseconds most) {
  const timespec limit{most.count() / 1000, most.count() % 1000 * 1'000'000};
  syscall(SYS_futex, &rings_, FUTEX_WAIT, seen, &limit, nullptr, 0);
}

Mailbox::Mailbox(SharedFile file, int descriptor)
    : file_(file),
      descriptor_(descriptor),
      notice_(static_cast<Notice*>(map_shared(descriptor, sizeof(Notice)))) {}

Mailbox& Mailbox::own() {
  static const SharedFile file = SharedFile::create(sizeof(Notice));
  static auto* mailbox = new Mailbox(file, file.descriptor);
  return *mailbox;
}

Mailbox* Mailbox::at(SharedFile file) {
  static auto* known = new std::map<int32_t, Mailbox>;
  if (const auto found = known->find(file.process); found != known->end()) return &found->second;
  const int descriptor = file.open();
  return descriptor < 0 ? nullptr : &known->emplace(file.process, Mailbox(file, descriptor)).first->second;
}

uint64_t Mailbox::stage(const std::byte* data, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t moved = pwrite(descriptor_, data + done, bytes - done, static_cast<off_t>(end_ + done));
    if (moved <= 0) system_fault("write");
    done += moved;
  }
  ++staged_;
  return std::exchange(end_, end_ + bytes);
}

void Mailbox::unstage() {
  if (--staged_ == 0) end_ = sizeof(Notice);
}

void Mailbox::read(uint64_t offset, std::byte* data, uint64_t bytes) const {
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t moved = pread(descriptor_, data + done, bytes - done, static_cast<off_t>(offset + done));
    if (moved <= 0) system_fault("read");
    done += moved;
  }
}

}  // namespace weft::gpusim
