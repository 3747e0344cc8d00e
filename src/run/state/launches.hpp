// launches.jsonl: a line for each start of a run, with where it started from and with which settings.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "options/options.hpp"
#include "run/state/run_state.hpp"

namespace weft::run {

struct Launch {
  int64_t unix_seconds = 0;
  Progress from;  // Only the step and the data position.
  std::string layout, device;
  std::string settings;  // As a run file.
};

void record_launch(const options::Options& options, const Progress& from, const std::string& layout,
                   const std::string& device);

// Oldest first. None for a folder from a release that kept no such file.
std::vector<Launch> read_launches(const std::filesystem::path& run_folder);

}  // namespace weft::run
