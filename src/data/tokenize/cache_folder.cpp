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

namespace weft::data {
namespace {

constexpr int64_t kCacheNoteLimitBytes = 4096;
// Less input than this is hashed at every start. More is recognised by its files' sizes and times.
constexpr int64_t kAlwaysHashedBytes = int64_t{64} << 20;

// The holder has its own watchdog, so waiting for it is not a hang.
io::Descriptor wait_for_lock(const fs::path& prefix) {
  io::Descriptor lock = io::open_lock_file(io::with_suffix(prefix, ".lock"));
  while (!lock.try_lock()) {
    note_progress();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return lock;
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

// The first line is the data's identity, so other hashes have lines of their own.
std::string checksums(const CacheRecipe& recipe, const fs::path& prefix) {
  std::string sums;
  for (const std::string& suffix : recipe.suffixes) {
    if (suffix == ".info" || suffix == ".remarks") sums += '\n';
    sums += hash_file(io::with_suffix(prefix, suffix));
  }
  return sums;
}

bool is_intact(const CacheRecipe& recipe, const fs::path& entry) {
  try {
    const std::string recorded = io::read_file(io::with_suffix(entry, ".sum"), kCacheNoteLimitBytes);
    return recorded == checksums(recipe, entry);
  } catch (const InputError&) {
    return false;
  }
}

// Empty if a file is missing.
std::string entry_stamps(const CacheRecipe& recipe, const fs::path& entry) {
  try {
    std::string stamps = io::examine_file(io::with_suffix(entry, ".sum")).stamp;
    for (const std::string& suffix : recipe.suffixes)
      stamps += io::examine_file(io::with_suffix(entry, suffix)).stamp;
    return stamps;
  } catch (const InputError&) {
    return {};
  }
}

std::optional<fs::path> noted_entry(const CacheRecipe& recipe, const fs::path& note) {
  try {
    const std::string text = io::read_file(note, kCacheNoteLimitBytes);
    if (text.empty() && !recipe.build) return fs::path();  // Someone has looked, and found none.
    const size_t cut = text.find('\n');
    if (cut == 0 || cut == std::string::npos) return std::nullopt;
    fs::path entry = text.substr(cut + 1);
    if (entry_stamps(recipe, entry) != text.substr(0, cut)) return std::nullopt;
    return entry;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// It is built in KEY.parts, and renamed into place.
void build_entry(const CacheRecipe& recipe, const fs::path& entry) {
  const fs::path parts = io::with_suffix(entry, ".parts");
  io::make_folders(parts);
  std::error_code ignored;
  try {
    const WorkFolder work(parts / "entry-");
    const fs::path draft = work.path() / "tokens";
    recipe.build(draft, parts);
    io::write_atomically(io::with_suffix(draft, ".sum"), checksums(recipe, draft));
    for (const std::string& suffix : recipe.suffixes) {
      io::rename_durably(io::with_suffix(draft, suffix), io::with_suffix(entry, suffix));
    }
    io::rename_durably(io::with_suffix(draft, ".sum"), io::with_suffix(entry, ".sum"));
  } catch (const std::exception&) {
    fs::remove(parts, ignored);  // Only if it is empty.
    throw;
  }
  fs::remove_all(parts, ignored);
}

fs::path obtain_by_content(const CacheRecipe& recipe) {
  const std::string key = recipe.content_key();
  fs::path entry =
      choose_cache_folder([&](const fs::path& folder) { return is_intact(recipe, folder / key); }) / key;
  while (true) {
    const std::string before = entry_stamps(recipe, entry);
    if (is_intact(recipe, entry)) return entry;
    if (!recipe.build) return {};
    const io::Descriptor lock = wait_for_lock(entry);
    // What another process has built is checked after letting go, so that all waiters check at once.
    if (entry_stamps(recipe, entry) != before) continue;
    try {
      build_entry(recipe, entry);
    } catch (const std::exception&) {
      // Where locks hold within one node only, another builder may have finished and cleared the parts.
      if (!is_intact(recipe, entry)) throw;
    }
    return entry;
  }
}

}  // namespace

fs::path obtain_cache_entry(const CacheRecipe& recipe, const std::vector<io::RawFile>& files) {
  int64_t bytes = 0;
  Digest stamps;
  stamps.add(recipe.settings);
  for (const io::RawFile& file : files) {
    bytes += file.bytes;
    stamps.add(file.path.filename().native()).add(file.stamp);
  }
  if (bytes <= kAlwaysHashedBytes) return obtain_by_content(recipe);

  // Of the hundreds of ranks that may come here at once, one hashes, and notes what it found in STAMPS.seen.
  const fs::path note = choose_cache_folder([](const fs::path&) { return false; }) / (stamps.hex() + ".seen");
  if (const std::optional<fs::path> entry = noted_entry(recipe, note)) return *entry;
  const io::Descriptor lock = wait_for_lock(note);
  if (const std::optional<fs::path> entry = noted_entry(recipe, note)) return *entry;
  fs::path entry = obtain_by_content(recipe);
  if (!entry.empty()) entry = fs::absolute(entry);
  io::write_atomically(
      note, entry.empty() ? "" : fmt::format("{}\n{}", entry_stamps(recipe, entry), entry.native()));
  return entry;
}

std::string hash_file(const fs::path& path) {
  constexpr int64_t kHashBlockBytes = 1 << 20;
  const io::InputFile file(path);
  Digest digest;
  std::string block;
  for (int64_t offset = 0; offset < file.size(); offset += kHashBlockBytes) {
    block.resize(std::min(kHashBlockBytes, file.size() - offset));
    file.read(offset, block.data(), std::ssize(block));
    digest.add(block);
  }
  return digest.hex();
}

}  // namespace weft::data
