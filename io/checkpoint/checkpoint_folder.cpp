// A checkpoint gains and loses its step-* name in one rename, so a folder of that name is always complete.
#include "io/checkpoint/checkpoint_folder.hpp"

#include <algorithm>
#include <charconv>
#include <system_error>

#include "base/error.hpp"
#include "io/files.hpp"

namespace weft::io {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kCommitted = "step-";
constexpr std::string_view kWriting = ".writing-";
constexpr std::string_view kRemoving = ".removing-";
constexpr std::string_view kPinFile = "pinned";
constexpr std::string_view kPinText = "weft does not remove a checkpoint that holds this file.\n";

std::string folder_name(std::string_view prefix, int64_t step) {
  return fmt::format("{}{:06}", prefix, step);
}

// Only weft's own spelling counts, so that a user's "step-000100.backup" is left alone.
std::optional<int64_t> step_of(const fs::path& folder, std::string_view prefix) {
  const std::string name = folder.filename().string();
  if (!name.starts_with(prefix)) return std::nullopt;
  int64_t step = -1;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
  if (step < 0 || name != folder_name(prefix, step)) return std::nullopt;
  return step;
}

bool is_folder(const fs::path& path) {
  std::error_code unreachable;
  return fs::is_directory(path, unreachable);
}

bool is_regular(const fs::path& path) {
  std::error_code unreachable;
  return fs::is_regular_file(path, unreachable);
}

// In rising order.
std::vector<int64_t> steps_in(const fs::path& root, std::string_view prefix) {
  std::vector<int64_t> steps;
  std::error_code error;
  const fs::directory_iterator entries(root, error);
  if (error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory) return steps;
  if (error) refuse("cannot list {}: {}", root.string(), error.message());
  for (const fs::directory_entry& entry : entries) {
    const std::optional<int64_t> step = step_of(entry.path(), prefix);
    if (step && is_folder(entry.path())) steps.push_back(*step);
  }
  std::ranges::sort(steps);
  return steps;
}

void remove_tree(const fs::path& folder) {
  std::error_code error;
  fs::remove_all(folder, error);
  if (error) fail("cannot remove {}: {}", folder.string(), error.message());
}

// NFS keeps a file that someone still has open, and with it the folder. That must not end a run, and a
// later sweep tries again.
void discard(const fs::path& folder) {
  std::error_code still_in_use;
  fs::remove_all(folder, still_in_use);
}

fs::path move_out_of_sight(const fs::path& root, int64_t step) {
  fs::path hidden = root / folder_name(kRemoving, step);
  remove_tree(hidden);
  rename_durably(root / folder_name(kCommitted, step), hidden);
  return hidden;
}

}  // namespace

fs::path CheckpointFolder::path_of(int64_t step) const { return root_ / folder_name(kCommitted, step); }

fs::path CheckpointFolder::staging_of(int64_t step) const { return root_ / folder_name(kWriting, step); }

std::vector<SavedStep> CheckpointFolder::list() const {
  std::vector<SavedStep> saved;
  for (const int64_t step : steps_in(root_, kCommitted)) {
    saved.push_back({step, is_regular(path_of(step) / kPinFile)});
  }
  return saved;
}

void CheckpointFolder::check_reachable() const {
  const auto check = [](const fs::path& path) {
    std::error_code absent;
    if (is_folder(path) || !fs::exists(fs::symlink_status(path, absent))) return;
    refuse_broken_link(path);
    refuse("{} is a file, where a folder is needed; move it away", path.string());
  };
  check(root_);
  const std::vector<int64_t> steps = steps_in(root_, kCommitted);
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(root_, absent)) {
    if (step_of(entry.path(), kCommitted) > (steps.empty() ? -1 : steps.back())) check(entry.path());
  }
}

void CheckpointFolder::begin(int64_t step) const {
  remove_tree(staging_of(step));
  make_folders(staging_of(step));
}

void CheckpointFolder::abandon(int64_t step) const { discard(staging_of(step)); }

void CheckpointFolder::commit(int64_t step, bool pinned) const {
  if (pinned) write_atomically(staging_of(step) / kPinFile, kPinText);
  sync_path(staging_of(step));
  sync_path(root_ / "..");
  const fs::path replaced = fs::exists(path_of(step)) ? move_out_of_sight(root_, step) : fs::path();
  rename_durably(staging_of(step), path_of(step));
  if (!replaced.empty()) discard(replaced);
}

void CheckpointFolder::remove(int64_t step) const { discard(move_out_of_sight(root_, step)); }

fs::path CheckpointFolder::set_aside(int64_t step, std::string_view label) const {
  const std::string name = folder_name(fmt::format("{}-", label), step);
  fs::path aside = root_ / name;
  for (int number = 2; fs::exists(aside); ++number) aside = root_ / fmt::format("{}-{}", name, number);
  rename_durably(path_of(step), aside);
  return aside;
}

void CheckpointFolder::remove_leftovers() const {
  for (const std::string_view prefix : {kWriting, kRemoving}) {
    for (const int64_t step : steps_in(root_, prefix)) discard(root_ / folder_name(prefix, step));
  }
}

std::vector<int64_t> expired_checkpoints(std::vector<SavedStep> saved, int64_t keep, int64_t keep_every) {
  std::ranges::sort(saved, {}, &SavedStep::step);
  std::vector<int64_t> expired;
  for (int64_t index = 0; index < std::ssize(saved) - std::max<int64_t>(keep, 1); ++index) {
    const int64_t step = saved[index].step;
    const bool first_of_span =
        keep_every > 0 && (index == 0 || saved[index - 1].step / keep_every != step / keep_every);
    if (!first_of_span && !saved[index].pinned) expired.push_back(step);
  }
  return expired;
}

std::vector<fs::path> checkpoints_before(const fs::path& checkpoint) {
  std::vector<fs::path> earlier;
  const std::optional<int64_t> own = step_of(checkpoint, kCommitted);
  if (!own) return earlier;
  const fs::path root = checkpoint.has_parent_path() ? checkpoint.parent_path() : ".";
  for (const int64_t step : steps_in(root, kCommitted)) {
    if (step < *own) earlier.push_back(root / folder_name(kCommitted, step));
  }
  std::ranges::reverse(earlier);
  return earlier;
}

std::optional<fs::path> resolve_checkpoint(const fs::path& path) {
  if (!is_folder(path)) {
    if (path.filename() != "index.h5" || !is_regular(path)) return std::nullopt;
    return path.has_parent_path() ? path.parent_path() : ".";
  }
  fs::path folder = path.has_filename() ? path : path.parent_path();
  // One that has lost its index is still what the user means, and the reader will say what is wrong.
  if (is_regular(folder / "index.h5") || is_regular(folder / "shard-00000.h5")) return folder;
  for (const fs::path& root : {folder / "checkpoints", folder}) {
    const std::vector<int64_t> steps = steps_in(root, kCommitted);
    if (!steps.empty()) return root / folder_name(kCommitted, steps.back());
  }
  return std::nullopt;
}

}  // namespace weft::io
