#include "io/tokens/file_watch.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.hpp"

namespace weft::io {
namespace {

// Not the time of the last status change, which chmod and ln also set.
struct FileStamp {
  ino_t inode = 0;
  int64_t bytes = 0, seconds = 0, nanoseconds = 0;
  bool has_other_names = false;

  bool operator==(const FileStamp& other) const {
    return inode == other.inode && bytes == other.bytes && seconds == other.seconds &&
           nanoseconds == other.nanoseconds;
  }
};

std::optional<FileStamp> stamp_of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  return FileStamp{status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                   status.st_nlink > 1};
}

// The kernel's present name for a mapped file, which follows renames and takes no descriptor. Empty if it
// does not tell.
std::string present_name(const MappedFile& mapping) {
  const auto start = reinterpret_cast<uintptr_t>(mapping.data());
  const int64_t page = ::sysconf(_SC_PAGESIZE), bytes = (mapping.size() + page - 1) / page * page;
  std::error_code unknown;
  return fs::read_symlink(fmt::format("/proc/self/map_files/{:x}-{:x}", start, start + bytes), unknown);
}

// For a mapped file that has left its path: a mapping shows what is written under any name. Nothing if the
// file cannot be followed, and an empty text if it is as it was.
std::optional<std::string> change_elsewhere(const MappedFile& mapping, const FileStamp& then) {
  if (mapping.size() == 0) return "";
  // It may move again between the two calls.
  for (std::string name, tried; (name = present_name(mapping)) != tried; tried = name) {
    if (const std::optional<FileStamp> now = stamp_of(name); now && now->inode == then.inode)
      return *now == then ? "" : fmt::format("was moved to {} and written to", name);
    if (name.ends_with(" (deleted)"))
      return then.has_other_names ? "was removed, and cannot be watched under its other names" : "";
  }
  return {};
}

// All of a file up to 16 MiB, and otherwise evenly spread blocks.
bool looks_the_same(const MappedFile& mapping, const fs::path& path) try {
  constexpr int64_t kBlocks = 256, kBlockBytes = 64 << 10;
  const InputFile file(path);
  if (file.size() != mapping.size()) return false;
  std::string block(std::min(kBlockBytes, file.size()), '\0');
  for (int64_t number = 0; number < kBlocks; ++number) {
    const int64_t offset = (file.size() - std::ssize(block)) * number / (kBlocks - 1);
    file.read(offset, block.data(), std::ssize(block));
    if (block != mapping.bytes().substr(offset, block.size())) return false;
  }
  return true;
} catch (const InputError&) {
  return false;
}

}  // namespace

struct TokenFileWatch::Record {
  fs::path path;
  std::optional<FileStamp> stamp;
  FileStamp mapped;                         // Differs from `stamp` once an equal file has taken the path.
  std::weak_ptr<const MappedFile> mapping;  // Files past kMostMappedShards are mapped anew for each read.
  std::atomic<bool> was_read = false, faulted = false;
  bool remapped_other_file = false;
};

struct TokenFileWatch::State {
  static inline State* current = nullptr;

  // The handler takes this, so nobody may read a mapping while holding it.
  std::mutex mutex;
  std::map<fs::path, std::shared_ptr<Record>> by_path;
  std::vector<Record*> all, read;
  struct sigaction earlier_action{};

  std::mutex looking;  // Guards the rest.
  size_t turn = 0;
  std::string finding;

  // The signal comes from this thread's own read, so the thread is inside no call that a handler could upset.
  static void on_bus_error(int number, siginfo_t* info, void* /*context*/) {
    const std::scoped_lock lock(current->mutex);
    for (Record* record : current->all) {
      const std::shared_ptr<const MappedFile> file = record->mapping.lock();
      const auto* address = static_cast<const char*>(info->si_addr);
      if (!file || address < file->data() || address >= file->data() + file->size()) continue;
      record->faulted = true;
      if (::mmap(const_cast<char*>(file->data()), file->size(), PROT_READ,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
        return;
    }
    ::sigaction(number, &current->earlier_action, nullptr);
    std::raise(number);
  }

  // Empty if nothing has happened to the file that matters.
  std::string change_of(Record& record) {
    std::unique_lock lock(mutex);
    const std::shared_ptr<const MappedFile> mapping = record.mapping.lock();
    const FileStamp then = record.stamp.value_or(FileStamp());
    const FileStamp mapped = record.mapped;
    const bool remapped_other_file = record.remapped_other_file;
    lock.unlock();

    const std::optional<FileStamp> now = stamp_of(record.path);
    if (!now && (!mapping || record.faulted)) return "was moved or removed";
    if (mapping && (!now || now->inode != mapped.inode)) {
      const std::optional<std::string> change = change_elsewhere(*mapping, mapped);
      if (!now || (change && !change->empty())) return change.value_or("was moved or removed");
    }
    if (now->inode == then.inode && now->bytes < then.bytes) return "was truncated";
    if (now->inode == then.inode && *now != then) return "was written to";
    if (record.faulted) return "could not be read";
    if (remapped_other_file) return "was replaced";
    // Jobs that share a cache may each put the same tokens in place.
    if (*now != then && (!mapping || !looks_the_same(*mapping, record.path))) return "was replaced";
    lock.lock();
    record.stamp = now;
    if (now->inode == record.mapped.inode) record.mapped = *now;
    return {};
  }

  std::string find_change(size_t others) {
    const std::scoped_lock one_at_a_time(looking);
    std::vector<Record*> records;
    {
      const std::scoped_lock lock(mutex);
      records.swap(read);
      for (size_t count = 0; count < std::min(others, all.size()); ++count) {
        if (Record* record = all[turn++ % all.size()]; !record->was_read) records.push_back(record);
      }
      for (Record* record : records) record->was_read = false;
    }
    for (Record* record : records) {
      if (!finding.empty()) break;
      if (const std::string change = change_of(*record); !change.empty())
        finding = fmt::format("{} {}", record->path.string(), change);
    }
    return finding;
  }
};

TokenFileWatch::TokenFileWatch() : state_(std::make_unique<State>()) {
  WEFT_ASSERT(State::current == nullptr);
  State::current = state_.get();
  struct sigaction action{};
  action.sa_sigaction = State::on_bus_error;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGBUS, &action, &state_->earlier_action);
}

TokenFileWatch::~TokenFileWatch() {
  ::sigaction(SIGBUS, &state_->earlier_action, nullptr);
  State::current = nullptr;
}

std::string TokenFileWatch::find_change(size_t others) { return state_->find_change(others); }

WatchedFile::WatchedFile(const fs::path& path) {
  TokenFileWatch::State* watch = TokenFileWatch::State::current;
  if (watch == nullptr) {
    mapping_ = std::make_shared<const MappedFile>(path);
    return;
  }
  {
    const std::scoped_lock lock(watch->mutex);
    std::shared_ptr<TokenFileWatch::Record>& record = watch->by_path[path];
    const bool is_new = record == nullptr;
    if (is_new) {
      record = std::make_shared<TokenFileWatch::Record>(path, stamp_of(path));
      watch->all.push_back(record.get());
    }
    record_ = record;
    mapping_ = record->mapping.lock();
    if (!mapping_) {
      record->mapping = mapping_ = std::make_shared<const MappedFile>(path);
      const std::optional<FileStamp> now = is_new ? record->stamp : stamp_of(path);
      record->mapped = now.value_or(FileStamp());
      if (now != record->stamp) record->remapped_other_file = true;
    }
  }
  note_read();
}

void WatchedFile::note_read() const {
  TokenFileWatch::State* watch = TokenFileWatch::State::current;
  if (watch == nullptr || record_ == nullptr || record_->was_read) return;
  const std::scoped_lock lock(watch->mutex);
  if (!record_->was_read.exchange(true)) watch->read.push_back(record_.get());
}

bool token_files_have_changed() {
  TokenFileWatch::State* watch = TokenFileWatch::State::current;
  return watch != nullptr && !watch->find_change(SIZE_MAX).empty();
}

}  // namespace weft::io
