// Checked file access over POSIX calls.
#include "io/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <random>
#include <sstream>
#include <system_error>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "base/strings.hpp"
#include "io/wide_text.hpp"

namespace weft::io {
namespace {

// Linux moves under 2 GiB in one call, and other systems reject more.
constexpr int64_t kLargestTransferBytes = int64_t{1} << 30;

std::string last_error() { return std::generic_category().message(errno); }

Descriptor open_to_read(const fs::path& path, bool takes_pipes, int64_t& bytes) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer before it could be refused.
  Descriptor file(path, O_RDONLY | (takes_pipes ? 0 : O_NONBLOCK));
  if (file.get() < 0 && errno == ENOENT) refuse("{} does not exist", path.string());
  struct stat status{};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0) {
    refuse("cannot read {}: {}", path.string(), last_error());
  }
  if (S_ISDIR(status.st_mode)) refuse("{} is a folder; a file is needed", path.string());
  if (!takes_pipes && !S_ISREG(status.st_mode))
    refuse("{} is a pipe or a device; a regular file is needed", path.string());
  bytes = status.st_size;
  return file;
}

void sync_descriptor(int descriptor, const fs::path& path) {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(descriptor) != 0 && errno != EINVAL && errno != ENOTSUP) {
    fail("cannot write {}: {}", path.string(), last_error());
  }
}

std::string partial_prefix(const fs::path& path) {
  return fmt::format(".{}.partial-", path.filename().string());
}

// Random, because jobs on different nodes may write the same file at once.
fs::path temporary_beside(const fs::path& path) {
  return path.parent_path() / fmt::format("{}{:08x}", partial_prefix(path), std::random_device()());
}

}  // namespace

fs::path native_path(std::string_view typed, const fs::path& base) {
  std::error_code absent;
  std::string path;
  for (size_t at = 0; at < typed.size();) {
    const size_t end = std::min(typed.find('/', at + 1), typed.size());
    path += typed.substr(at, end - at);
    if (path.find('\\', at) != std::string::npos && !fs::exists(base / path, absent)) {
      std::replace(path.begin() + static_cast<ptrdiff_t>(at), path.end(), '\\', '/');
    }
    at = end;
  }
  if (path.find(":/") == 1 && !fs::exists(base / path.substr(0, 2), absent)) {
    const std::string drive = fmt::format("/mnt/{:c}", std::tolower(static_cast<unsigned char>(path[0])));
    if (fs::is_directory(drive, absent)) path.replace(0, 2, drive);
  }
  return path;
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string read_file(const fs::path& path, int64_t limit_bytes) {
  int64_t size = 0;
  const Descriptor file = open_to_read(path, true, size);
  const auto check_size = [&](int64_t bytes) {
    if (bytes > limit_bytes) {
      refuse("{} is larger than {}, the limit for such a file", path.string(), format_bytes(limit_bytes));
    }
  };
  check_size(size);
  std::string bytes;
  bytes.reserve(size);
  std::array<char, 1 << 16> block;
  while (const ssize_t count = ::read(file.get(), block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse("cannot read {}: {}", path.string(), last_error());
    check_size(std::ssize(bytes) + count);
    bytes.append(block.data(), count);
  }
  return bytes;
}

std::string read_text(const fs::path& path, int64_t limit_bytes) {
  std::string bytes = read_file(path, limit_bytes);
  if (const char* encoding = wide_encoding(bytes)) return WideTextDecoder(encoding, path).decode(bytes, true);
  if (bytes.starts_with(kUtf8Mark)) bytes.erase(0, kUtf8Mark.size());
  return bytes;
}

std::vector<Json> read_json_lines(const fs::path& path) {
  if (std::error_code absent; !fs::exists(path, absent)) return {};
  std::istringstream lines(read_text(path));
  std::vector<Json> rows;
  int64_t number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (line.find_first_not_of(" \t\r") != std::string::npos)
      rows.push_back(Json::parse(line, path.string(), number));
  }
  return rows;
}

Json read_json(const fs::path& path) { return Json::parse(read_text(path), path.string()); }

Descriptor::Descriptor(const fs::path& path, int flags)
    : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

bool Descriptor::try_lock(bool shared) const {
  return ::flock(number_, (shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0 ||
         (errno != EWOULDBLOCK && errno != EINTR);
}

Descriptor open_lock_file(const fs::path& path) { return {path, O_RDWR | O_CREAT}; }

InputFile::InputFile(fs::path path) : path_(std::move(path)), file_(open_to_read(path_, false, size_)) {}

void InputFile::read(int64_t offset, void* out, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(file_.get(), static_cast<char*>(out) + done,
                                  std::min(bytes - done, kLargestTransferBytes), offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse("cannot read {}: {}", path_.string(), last_error());
    if (count == 0) refuse("{} is truncated: it ends before byte {}", path_.string(), offset + bytes);
    done += count;
    note_progress();
  }
}

std::string InputFile::read_up_to(int64_t offset, int64_t bytes) const {
  std::string block(std::clamp<int64_t>(size_ - offset, 0, bytes), '\0');
  read(offset, block.data(), std::ssize(block));
  return block;
}

MappedFile::MappedFile(const fs::path& path) {
  const InputFile file(path);
  size_ = file.size();
  if (size_ == 0) return;
  void* address = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) fail("cannot map {}: {}", path.string(), last_error());
  mapping_.reset(static_cast<char*>(address), [bytes = size_](char* start) { ::munmap(start, bytes); });
}

OutputFile::OutputFile(fs::path path, Mode mode)
    : path_(std::move(path)), file_(path_, O_WRONLY | O_CREAT | (mode == Mode::append ? O_APPEND : O_TRUNC)) {
  if (file_.get() < 0) fail("cannot write {}: {}", path_.string(), last_error());
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::write(file_.get(), bytes.data(), std::min<int64_t>(std::ssize(bytes), kLargestTransferBytes));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot write {}: {}", path_.string(), last_error());
    bytes.remove_prefix(count);
  }
}

void OutputFile::sync() { sync_descriptor(file_.get(), path_); }

void OutputFile::close() {
  if (file_.get() < 0) return;
  sync();
  if (::close(file_.release()) != 0) fail("cannot write {}: {}", path_.string(), last_error());
}

AtomicFile::AtomicFile(fs::path path)
    : path_(std::move(path)), temporary_(temporary_beside(path_), OutputFile::Mode::replace) {}

AtomicFile::~AtomicFile() { ::unlink(temporary_.path().c_str()); }

void AtomicFile::commit() {
  temporary_.close();
  rename_durably(temporary_.path(), path_);
}

void write_atomically(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void remove_partial_files(const fs::path& path) {
  const std::string prefix = partial_prefix(path);
  std::error_code harmless;
  for (const fs::directory_entry& entry : fs::directory_iterator(path.parent_path(), harmless)) {
    if (entry.path().filename().string().starts_with(prefix)) fs::remove(entry.path(), harmless);
  }
}

void sync_path(const fs::path& path) {
  const Descriptor file(path, O_RDONLY);
  if (file.get() < 0) fail("cannot sync {}: {}", path.string(), last_error());
  sync_descriptor(file.get(), path);
}

void rename_durably(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail("cannot rename {} to {}: {}", from.string(), to.string(), error.message());
  sync_path(to.has_parent_path() ? to.parent_path() : ".");
}

void refuse_broken_link(const fs::path& path) {
  fs::path start;
  for (const fs::path& part : path) {
    start /= part;
    std::error_code absent;
    if (!fs::is_symlink(start, absent) || fs::exists(start, absent)) continue;
    refuse("{} is a link to {}, where no folder can be reached; mount that storage, or remove the link",
           start.string(), fs::read_symlink(start).string());
  }
}

void make_folders(const fs::path& path) {
  if (path.empty()) return;
  std::error_code error;
  fs::create_directories(path, error);
  if (!error) return;
  refuse_broken_link(path);
  const std::string message = fmt::format("cannot create the folder {}: {}", path.string(), error.message());
  if (error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EIO) fail("{}", message);
  refuse("{}", message);
}

}  // namespace weft::io
