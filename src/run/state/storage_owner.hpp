// Which run folder the storage behind RUN/checkpoints belongs to. Copying a run folder copies that link, and
// not the checkpoints.
#pragma once

#include <filesystem>

namespace weft::run {

// In storage that a run has used, even if it died before its first save.
constexpr const char* kStorageMark = ".in-use";

// Refuses a folder whose link leads to the checkpoints of another one. Changes nothing.
void refuse_shared_checkpoints(const std::filesystem::path& run_folder);

// Writes the mark, if the checkpoints lie behind a link.
void claim_storage(const std::filesystem::path& run_folder);

}  // namespace weft::run
