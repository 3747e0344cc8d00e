#include "data/tokenize/cache_folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/activity.hpp"
#include "base/digest.hpp"
#include "base/error.hpp"
#include "data/tokenize/text_file.hpp"
#include "io/file_lock.hpp"
#include "io/tokens/megatron.hpp"

namespace weft::data {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kCacheNoteLimitBytes = 4096;
// Less input than this is hashed at every start. More is recognised by its files' sizes and times.
constexpr int64_t kAlwaysHashedBytes = int64_t{64} << 20;

// The holder has its own watchdog, so waiting for it is not a hang.
void wait_for_lock(const io::FileLock& lock) {
  while (!lock.try_lock()) {
    note_progress();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

class WorkFolder {
 public:
  explicit WorkFolder(const fs::path& stem) {
    std::string name = stem.string() + "XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      fail("cannot create {}: {}; set WEFT_CACHE_DIR to another folder", name, std::strerror(errno));
    }
    path_ = name;
  }
  ~WorkFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// Empty if the variable is not set.
fs::path from_environment(const char* variable, std::string_view below = {}) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return {};
  return below.empty() ? fs::path(value) : fs::path(value) / below;
}

bool can_write_in(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  return fs::is_directory(folder, ignored) && access(folder.c_str(), W_OK | X_OK) == 0;
}

// Anyone can create names in the temporary folder, so this one must prove to be ours alone.
fs::path private_temporary_folder() {
  fs::path parent = from_environment("TMPDIR");
  if (parent.empty() || !can_write_in(parent)) parent = "/tmp";
  fs::path folder = parent / fmt::format("weft-cache-{}", geteuid());
  mkdir(folder.c_str(), 0700);
  struct stat status{};
  if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    refuse(
        "there is nowhere to cache tokens, not even {}; set WEFT_CACHE_DIR to a folder that can be written",
        folder.string());
  }
  return folder;
}

// A writable folder, or one that already has what is wanted.
fs::path choose_cache_folder(const std::function<bool(const fs::path&)>& has_it) {
  for (const fs::path& folder :
       {from_environment("WEFT_CACHE_DIR"), from_environment("XDG_CACHE_HOME", "weft"),
        from_environment("HOME", ".cache/weft")}) {
    if (!folder.empty() && (can_write_in(folder) || has_it(folder))) return folder;
  }
  return private_temporary_folder();
}

}  // namespace

fs::path TokenCache::obtain(const std::vector<io::RawFile>& files) const {
  int64_t bytes = 0;
  Digest stamps;
  stamps.add(recipe_.settings);
  for (const io::RawFile& file : files) {
    bytes += file.bytes;
    stamps.add(file.path.filename().native()).add(file.stamp);
  }
  if (bytes <= kAlwaysHashedBytes) return obtain_by_content();

  // Of the hundreds of ranks that may come here at once, one hashes, and notes what it found in STAMPS.seen.
  const fs::path note = choose_cache_folder([](const fs::path&) { return false; }) / (stamps.hex() + ".seen");
  if (const std::optional<fs::path> entry = noted_entry(note)) return *entry;
  const io::FileLock lock(io::with_suffix(note, ".lock"));
  wait_for_lock(lock);
  if (const std::optional<fs::path> entry = noted_entry(note)) return *entry;
  fs::path entry = obtain_by_content();
  if (!entry.empty()) entry = fs::absolute(entry);
  io::write_atomically(note, entry.empty() ? "" : fmt::format("{}\n{}", entry_stamps(entry), entry.native()));
  return entry;
}

fs::path TokenCache::obtain_by_content() const {
  const std::string key = recipe_.content_key();
  fs::path entry = choose_cache_folder([&](const fs::path& folder) { return is_intact(folder / key); }) / key;
  while (true) {
    const std::string before = entry_stamps(entry);
    if (is_intact(entry)) return entry;
    if (!recipe_.build) return {};
    const io::FileLock lock(io::with_suffix(entry, ".lock"));
    wait_for_lock(lock);
    // What another process has built is checked after letting go, so that all waiters check at once.
    if (entry_stamps(entry) != before) continue;
    try {
      build(entry);
    } catch (const std::exception&) {
      // Where locks hold within one node only, another builder may have finished and cleared the parts.
      if (!is_intact(entry)) throw;
    }
    return entry;
  }
}

// It is built in KEY.parts, and renamed into place.
void TokenCache::build(const fs::path& entry) const {
  const fs::path parts = io::with_suffix(entry, ".parts");
  io::make_folders(parts);
  std::error_code ignored;
  try {
    const WorkFolder work(parts / "entry-");
    const fs::path draft = work.path() / "tokens";
    recipe_.build(draft, parts);
    io::write_atomically(io::with_suffix(draft, ".sum"), checksums(draft));
    for (const std::string& suffix : recipe_.suffixes) {
      io::rename_durably(io::with_suffix(draft, suffix), io::with_suffix(entry, suffix));
    }
    io::rename_durably(io::with_suffix(draft, ".sum"), io::with_suffix(entry, ".sum"));
  } catch (const std::exception&) {
    fs::remove(parts, ignored);  // Only if it is empty.
    throw;
  }
  fs::remove_all(parts, ignored);
}

// The first line is the data's identity, so other hashes have lines of their own.
std::string TokenCache::checksums(const fs::path& prefix) const {
  std::string sums;
  for (const std::string& suffix : recipe_.suffixes) {
    if (suffix == ".info" || suffix == ".remarks") sums += '\n';
    sums += hash_file(io::InputFile(io::with_suffix(prefix, suffix)));
  }
  return sums;
}

bool TokenCache::is_intact(const fs::path& entry) const {
  try {
    const std::string recorded = io::read_file(io::with_suffix(entry, ".sum"), kCacheNoteLimitBytes);
    return recorded == checksums(entry);
  } catch (const InputError&) {
    return false;
  }
}

// Empty if a file is missing.
std::string TokenCache::entry_stamps(const fs::path& entry) const {
  try {
    std::string stamps = io::examine_file(io::with_suffix(entry, ".sum")).stamp;
    for (const std::string& suffix : recipe_.suffixes)
      stamps += io::examine_file(io::with_suffix(entry, suffix)).stamp;
    return stamps;
  } catch (const InputError&) {
    return {};
  }
}

std::optional<fs::path> TokenCache::noted_entry(const fs::path& note) const {
  try {
    const std::string text = io::read_file(note, kCacheNoteLimitBytes);
    if (text.empty() && !recipe_.build) return fs::path();  // Someone has looked, and found none.
    const size_t cut = text.find('\n');
    if (cut == 0 || cut == std::string::npos) return std::nullopt;
    fs::path entry = text.substr(cut + 1);
    if (entry_stamps(entry) != text.substr(0, cut)) return std::nullopt;
    return entry;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace weft::data
