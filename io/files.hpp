// Reading and writing files with every result checked. A file that cannot be read is bad input
// (InputError); one that cannot be written is a failure of the run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.hpp"

namespace weft {
namespace fs = std::filesystem;
}

namespace weft::io {

constexpr int64_t kDefaultReadLimitBytes = int64_t{256} << 20;

// A path as a user typed it, perhaps in Windows' style. Backslashes become slashes, except in a name that
// exists with them, and C:\ becomes /mnt/c/ where that exists. A relative path is looked for under `base`,
// and stays relative.
fs::path native_path(std::string_view typed, const fs::path& base = {});

// A prefix may hold dots, so this appends rather than replaces.
inline fs::path with_suffix(fs::path prefix, std::string_view suffix) { return prefix += suffix; }
bool is_file(const fs::path& path);

// The bytes of a file or a pipe. Refuses more than `limit_bytes`.
std::string read_file(const fs::path& path, int64_t limit_bytes = kDefaultReadLimitBytes);

// A file as people save it: a UTF-8 byte-order mark is dropped, and UTF-16 with a mark becomes UTF-8.
// Line ends are kept, and other bytes are not validated.
std::string read_text(const fs::path& path, int64_t limit_bytes = kDefaultReadLimitBytes);
Json read_json(const fs::path& path);
// One of weft's own logs, with a value on each line. None if it does not exist.
std::vector<Json> read_json_lines(const fs::path& path);

// Owns a file descriptor, which is negative if the file could not be opened.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const fs::path& path, int flags);
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  ~Descriptor();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  // False only while another process holds the lock, so true on a file system that has no locks. It ends with
  // the descriptor or the process.
  bool try_lock(bool shared = false) const;

 private:
  int number_;
};

Descriptor open_lock_file(const fs::path& path);

// A regular file, open for reads at any offset from any thread.
class InputFile {
 public:
  explicit InputFile(fs::path path);

  const fs::path& path() const { return path_; }
  int64_t size() const { return size_; }
  int descriptor() const { return file_.get(); }
  // Refuses a file that ends before offset + bytes.
  void read(int64_t offset, void* out, int64_t bytes) const;
  // Fewer than `bytes` if the file ends sooner.
  std::string read_up_to(int64_t offset, int64_t bytes) const;

 private:
  fs::path path_;
  int64_t size_ = 0;
  Descriptor file_;
};

// A regular file mapped read-only. Copies share the mapping.
class MappedFile {
 public:
  MappedFile() = default;
  explicit MappedFile(const fs::path& path);

  const char* data() const { return mapping_.get(); }  // Null for an empty file.
  int64_t size() const { return size_; }
  std::string_view bytes() const { return {data(), static_cast<size_t>(size_)}; }

 private:
  std::shared_ptr<const char> mapping_;
  int64_t size_ = 0;
};

// A file written from start to end, with no buffer: give it large blocks.
class OutputFile {
 public:
  enum class Mode : uint8_t { replace, append };

  OutputFile(fs::path path, Mode mode);

  const fs::path& path() const { return path_; }
  void write(std::string_view bytes);
  void sync();
  // Syncs, and reports the errors that a network file system holds back until now.
  void close();

 private:
  fs::path path_;
  Descriptor file_;
};

// A file that appears under its name, complete, on commit(). Without a commit it leaves nothing behind.
class AtomicFile {
 public:
  explicit AtomicFile(fs::path path);
  ~AtomicFile();

  void write(std::string_view bytes) { temporary_.write(bytes); }
  void write(const void* data, int64_t bytes) {
    write({static_cast<const char*>(data), static_cast<size_t>(bytes)});
  }
  // Puts the data on disk, still under the temporary name. Optional: commit() does it otherwise.
  void close() { temporary_.close(); }
  void commit();

 private:
  fs::path path_;
  OutputFile temporary_;
};

void write_atomically(const fs::path& path, std::string_view bytes);
// Removes what killed writers of this file left beside it. Nobody may be writing it now.
void remove_partial_files(const fs::path& path);

// Puts a file's data, or a folder's list of names, on disk.
void sync_path(const fs::path& path);
// Renames, then syncs the folder that holds `to`.
void rename_durably(const fs::path& from, const fs::path& to);
// Refuses a path that is, or lies behind, a link that leads nowhere.
void refuse_broken_link(const fs::path& path);
// Creates the folder and those above it, unless they exist. Refuses a place where that cannot be done.
void make_folders(const fs::path& path);

}  // namespace weft::io
