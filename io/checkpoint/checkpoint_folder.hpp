// RUN/checkpoints: which checkpoints exist, how one appears and goes in a single rename, and which to keep.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace weft::io {

struct SavedStep {
  int64_t step = 0;
  bool pinned = false;  // Never removed by the keeping rule.

  bool operator==(const SavedStep&) const = default;
};

// Any rank may ask for paths. Only one changes the folder.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(const std::filesystem::path& run_folder) : root_(run_folder / "checkpoints") {}

  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path path_of(int64_t step) const;     // step-000100
  std::filesystem::path staging_of(int64_t step) const;  // .writing-000100

  // The committed checkpoints, oldest first.
  std::vector<SavedStep> list() const;

  // Refuses if the newest checkpoint may be out of sight: behind a link to storage that is away.
  void check_reachable() const;

  // Makes staging_of(step) an empty folder.
  void begin(int64_t step) const;
  // Frees the room that a failed save has taken.
  void abandon(int64_t step) const;
  // Turns the staging folder into path_of(step), replacing a checkpoint of that step.
  void commit(int64_t step, bool pinned = false) const;
  void remove(int64_t step) const;
  // Renames a checkpoint to LABEL-000100, where it no longer counts as one, and returns that path.
  std::filesystem::path set_aside(int64_t step, std::string_view label) const;
  // Clears what a job left when it was killed while saving or removing.
  void remove_leftovers() const;

 private:
  std::filesystem::path root_;
};

// The steps to remove, oldest first. These stay: the newest `keep` (at least one), the pinned ones, and
// the first save in each span [k * keep_every, (k + 1) * keep_every) for k >= 0, unless keep_every is 0.
std::vector<int64_t> expired_checkpoints(std::vector<SavedStep> saved, int64_t keep, int64_t keep_every);

// The earlier checkpoints that lie beside this one, newest first.
std::vector<std::filesystem::path> checkpoints_before(const std::filesystem::path& checkpoint);

// The checkpoint folder that a user means by `path`: the newest of a run folder or of its checkpoints
// folder, a checkpoint folder itself, or the folder of an index.h5.
std::optional<std::filesystem::path> resolve_checkpoint(const std::filesystem::path& path);

}  // namespace weft::io
