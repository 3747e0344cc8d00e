// A folder is known by its inode, which a rename keeps and a copy does not. Device numbers differ between
// hosts, so none is stored.
#include "run/state/storage_owner.hpp"

#include <sys/stat.h>

#include "base/error.hpp"
#include "base/json.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "options/moved_run.hpp"

namespace weft::run {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kStorageMarkVersion = 1;

// All zeros if there is no such file.
struct stat status_of(const fs::path& path) {
  struct stat status{};
  ::stat(path.c_str(), &status);
  return status;
}

std::string inode_of(const fs::path& path) { return std::to_string(status_of(path).st_ino); }

// mv keeps this time even where it has to copy, and cp -r does not.
std::string time_of_link(const fs::path& link) {
  struct stat status{};
  ::lstat(link.c_str(), &status);
  return fmt::format("{}.{:09}", status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

// Null if there is none, or if it came along in a copy of the storage.
Json read_storage_mark(const fs::path& root) {
  try {
    const Json mark = io::read_json(root / kStorageMark);
    const bool counts = mark.get_int("format_version") == kStorageMarkVersion &&
                        mark.get_string("storage_inode") == inode_of(root);
    return counts ? mark : Json();
  } catch (const InputError&) {
    return {};
  }
}

// Other folders with the same checkpoints: `place` first, then those beside it or beside the run folder.
std::vector<fs::path> folders_sharing(const fs::path& run_folder, const fs::path& place) {
  std::vector<fs::path> folders;
  std::error_code absent;
  if (!place.empty()) folders.push_back(place);
  for (const fs::path& above : {place.parent_path(), run_folder.parent_path()})
    folders.insert(folders.end(), fs::directory_iterator(above, absent), {});
  std::erase_if(folders, [&](const fs::path& folder) {
    return !fs::equivalent(io::CheckpointFolder(folder).root(), io::CheckpointFolder(run_folder).root(),
                           absent) ||
           fs::equivalent(folder, run_folder, absent) || !fs::exists(folder / "metrics.jsonl", absent);
  });
  return folders;
}

bool has_left_file_system(const fs::path& run_folder, fs::path place) {
  std::error_code absent;
  if (fs::exists(place, absent)) return false;
  while (place.has_relative_path() && !fs::exists(place, absent)) place = place.parent_path();
  return status_of(place).st_dev != status_of(run_folder).st_dev;
}

[[noreturn]] void refuse_second_folder(const fs::path& root, const fs::path& other) {
  refuse(
      "{} is a link to the checkpoints of {}, and each run would remove the other's; give the copy its own, "
      "as cp -rL does",
      root.string(), other.string());
}

}  // namespace

void refuse_shared_checkpoints(const fs::path& run_folder) {
  const fs::path root = io::CheckpointFolder(run_folder).root();
  std::error_code absent;
  if (!fs::is_symlink(root, absent) || !fs::is_directory(root, absent)) return;
  const Json mark = read_storage_mark(root);
  const fs::path place =
      mark.is_null() ? options::last_place_of(run_folder) : fs::path(mark.get_string("run_folder"));
  const bool has_stayed = fs::equivalent(place, run_folder, absent);
  if (mark.is_null() ? has_stayed : mark.get_string("run_inode") == inode_of(run_folder)) return;

  for (const fs::path& other : folders_sharing(fs::canonical(run_folder), place)) {
    if (mark.is_null() || mark.get_string("run_inode") == inode_of(other)) refuse_second_folder(root, other);
  }
  if (mark.is_null() || has_stayed || io::CheckpointFolder(run_folder).list().empty()) return;
  if (has_left_file_system(run_folder, place) && mark.get_string("link_time") == time_of_link(root)) return;
  refuse(
      "{} is a link to the checkpoints of another run folder, last seen as {}; give a copy its own, as cp "
      "-rL does, or remove {} if that folder is no more",
      root.string(), place.string(), (root / kStorageMark).string());
}

void claim_storage(const fs::path& run_folder) {
  const fs::path root = io::CheckpointFolder(run_folder).root();
  if (!fs::is_symlink(root)) return;
  Json mark = Json::object().set("format_version", kStorageMarkVersion);
  mark.set("run_folder", fs::canonical(run_folder).string()).set("run_inode", inode_of(run_folder));
  mark.set("storage_inode", inode_of(root)).set("link_time", time_of_link(root));
  io::write_atomically(root / kStorageMark, mark.dump(2) + "\n");
}

}  // namespace weft::run
