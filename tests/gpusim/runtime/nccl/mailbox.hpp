// The memory that ranks share. It lies in nameless files, reached through /proc, so nothing is left behind
// however a process ends.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

namespace weft::gpusim {

constexpr int max_ranks = 64;

// A file that some process holds open.
struct alignas(8) SharedFile {
  int32_t process = 0;
  int32_t descriptor = 0;

  static SharedFile create(uint64_t bytes);
  // A descriptor of this process, or -1 if the owner has closed the file or died.
  int open() const;
  bool exists() const;
};

void* map_shared(int descriptor, uint64_t bytes);

// A number that processes can sleep on.
class Doorbell {
 public:
  uint32_t rings() const { return rings_; }
  void ring();
  void sleep_unless_rung_since(uint32_t seen, std::chrono::milliseconds most);

 private:
  std::atomic<uint32_t> rings_;
};

// What a process tells the others about itself. Times are on the machine's steady clock.
struct Notice {
  Doorbell doorbell;
  std::atomic<std::chrono::steady_clock::time_point> written;
  std::atomic<bool> stalled;  // The host has been waiting for a while, and nothing has moved.
  std::array<std::atomic<SharedFile>, max_ranks> awaited;  // Mailboxes; the first empty entry ends the list.
};

// One for each process: its notice, and the data that it is sending. Needs the simulator's lock.
class Mailbox {
 public:
  static Mailbox& own();
  // Null if the owner died before this process first asked.
  static Mailbox* at(SharedFile file);

  SharedFile file() const { return file_; }
  Notice& notice() const { return *notice_; }

  // Copies the data in and returns its offset. It stays there until the matching `unstage`.
  uint64_t stage(const std::byte* data, uint64_t bytes);
  void unstage();
  void read(uint64_t offset, std::byte* data, uint64_t bytes) const;

 private:
  Mailbox(SharedFile file, int descriptor);

  SharedFile file_;
  int descriptor_;
  Notice* notice_;
  uint64_t staged_ = 0;
  uint64_t end_ = sizeof(Notice);
};

}  // namespace weft::gpusim
