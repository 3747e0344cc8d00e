// The limits that Linux's control groups put on this process, as Slurm's --mem or a container sets them.
#pragma once

#include <cstdint>
#include <filesystem>

namespace weft::job {

// Each is the tightest of any group that holds the process, and is shared with the others in that group.
struct ControlGroupLimits {
  int64_t memory_bytes = INT64_MAX;
  int64_t memory_room_bytes = INT64_MAX;  // What is left of a limit. Cached files count as free.
  int64_t cpus = INT64_MAX;               // The quota of CPU time, rounded up.
};

// Of version 1 or 2. `root` is the folder above proc and sys.
ControlGroupLimits control_group_limits(const std::filesystem::path& root = "/");

}  // namespace weft::job
