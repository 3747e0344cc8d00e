// Takes a run folder back to one of its checkpoints.
#pragma once

#include <cstdint>
#include <filesystem>

namespace weft::run {

// Refuses a path that no run has written to.
void check_run_folder(const std::filesystem::path& run_folder);

// Moves all that came after `step` into a new folder under RUN/rewound, and says what it did. If it is
// killed, the run is whole at `step` or a later checkpoint, and a second call finishes the work.
void rewind_run(const std::filesystem::path& run_folder, int64_t step);

}  // namespace weft::run
