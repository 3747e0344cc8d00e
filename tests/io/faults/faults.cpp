// A library for LD_PRELOAD that makes a disk fail on cue. File locks always give ENOSYS under it.
//
//   FAULT_FOLDER   Only calls on this folder and what is in it are touched.
//   FAULT_FILE     If set, only those on paths that hold this text.
//   FAULT_AT       The call that fails, counted from 1 and from the first one that is part of a save.
//   FAULT_ERRNO    Its error number.
//   FAULT_LASTS    If 1, all later calls fail too.
//   FAULT_LOG      A file that gets a line for each counted call.
//   FAULT_READS    A file that gets a line for each open and read of a checkpoint's file: call, bytes, path.
//   FAULT_MEMINFO  A file that is read in place of /proc/meminfo.
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace {

std::atomic<long> calls = 0;
std::atomic<bool> broken = false;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

long number(const char* name) { return std::strtol(setting(name).c_str(), nullptr, 10); }

bool holds(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

std::string path_of(int descriptor) {
  std::error_code closed;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), closed);
}

bool fails(const std::string& call, const std::string& name) {
  const std::string folder = setting("FAULT_FOLDER");
  if (name.empty() || folder.empty()) return false;
  const std::string path = std::filesystem::absolute(name);
  if (!path.starts_with(folder) || !holds(path, setting("FAULT_FILE"))) return false;
  // The training thread's writes are left out of the count, which would otherwise depend on timing.
  const bool of_a_save =
      holds(path, "/checkpoints") ||
      (call == "fsync" && calls > 0 && (path == folder || path.ends_with("/metrics.jsonl")));
  bool hit = false;
  if (of_a_save) {
    hit = ++calls == number("FAULT_AT");
    if (std::FILE* log = std::fopen(setting("FAULT_LOG").c_str(), "a")) {
      std::fprintf(log, "%s %s\n", call.c_str(), path.c_str());
      std::fclose(log);
    }
  }
  if (hit && number("FAULT_LASTS") == 1) broken = true;
  errno = static_cast<int>(number("FAULT_ERRNO"));
  return hit || broken;
}

void note_read(const char* call, size_t bytes, const std::string& path) {
  if (!holds(path, "/checkpoints/step-")) return;
  if (std::FILE* log = std::fopen(setting("FAULT_READS").c_str(), "a")) {
    std::fprintf(log, "%s %zu %s\n", call, bytes, path.c_str());
    std::fclose(log);
  }
}

template <class Result, class... Args>
Result call_real(const char* call, Args... args) {
  return reinterpret_cast<Result (*)(Args...)>(dlsym(RTLD_NEXT, call))(args...);
}

template <class Result, class... Args>
Result guarded(const char* call, const std::string& path, Args... args) {
  return fails(call, path) ? -1 : call_real<Result>(call, args...);
}

}  // namespace

// The labels give these the C library's names, without a clash with its declarations.
ssize_t faulty_write(int file, const void* data, size_t bytes) asm("write");
ssize_t faulty_pwrite(int file, const void* data, size_t bytes, off_t at) asm("pwrite");
ssize_t noted_pread(int file, void* data, size_t bytes, off_t at) asm("pread");
int faulty_ftruncate(int file, off_t bytes) asm("ftruncate");
int faulty_fsync(int file) asm("fsync");
int faulty_rename(const char* from, const char* to) asm("rename");
int faulty_mkdir(const char* path, mode_t mode) asm("mkdir");
int faulty_flock(int file, int operation) asm("flock");
int faulty_open(const char* path, int flags, ...) asm("open");
FILE* faulty_fopen(const char* path, const char* mode) asm("fopen64");

ssize_t faulty_write(int file, const void* data, size_t bytes) {
  return guarded<ssize_t>("write", path_of(file), file, data, bytes);
}
ssize_t faulty_pwrite(int file, const void* data, size_t bytes, off_t at) {
  return guarded<ssize_t>("pwrite", path_of(file), file, data, bytes, at);
}
ssize_t noted_pread(int file, void* data, size_t bytes, off_t at) {
  note_read("pread", bytes, path_of(file));
  return call_real<ssize_t>("pread", file, data, bytes, at);
}
int faulty_ftruncate(int file, off_t bytes) { return guarded<int>("ftruncate", path_of(file), file, bytes); }
int faulty_fsync(int file) { return guarded<int>("fsync", path_of(file), file); }
int faulty_rename(const char* from, const char* to) { return guarded<int>("rename", to, from, to); }
int faulty_mkdir(const char* path, mode_t mode) { return guarded<int>("mkdir", path, path, mode); }

int faulty_flock(int /*file*/, int /*operation*/) {
  errno = ENOSYS;
  return -1;
}

// std::ifstream opens its file with this.
FILE* faulty_fopen(const char* path, const char* mode) {
  const char* meminfo = std::getenv("FAULT_MEMINFO");
  if (meminfo != nullptr && std::string_view(path) == "/proc/meminfo") path = meminfo;
  return reinterpret_cast<FILE* (*)(const char*, const char*)>(dlsym(RTLD_NEXT, "fopen64"))(path, mode);
}

int faulty_open(const char* path, int flags, ...) {
  std::va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  note_read("open", 0, path);
  return reinterpret_cast<int (*)(const char*, int, ...)>(dlsym(RTLD_NEXT, "open"))(path, flags, mode);
}
