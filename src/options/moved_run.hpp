// A run folder's own run.toml has absolute paths, but the folder may be copied or moved.
#pragma once

#include <filesystem>

#include "base/json.hpp"
#include "options/options.hpp"

namespace weft::options {

constexpr const char* kLaunchesFile = "launches.jsonl";
// Its lines, oldest first. None if there is no such file.
std::vector<Json> read_launch_rows(const std::filesystem::path& run_folder);

// `options` come from a run file that weft wrote, and that now lies in `folder`. If that is the run's folder
// in a new place, it becomes train.out, and inputs that have come along are looked for beside it.
void follow_moved_run(Options& options, const std::filesystem::path& folder);

// Where the run last trained, or empty.
std::filesystem::path last_place_of(const std::filesystem::path& run_folder);

}  // namespace weft::options
