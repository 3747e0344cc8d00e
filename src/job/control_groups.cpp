#include "job/control_groups.hpp"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "base/range.hpp"

namespace weft::job {
namespace {

using GroupFolder = std::filesystem::path;

// The names that one version of control groups uses.
struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

constexpr MemoryFiles kMemoryVersion1{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file",
                                      "total_inactive_file"};
constexpr MemoryFiles kMemoryVersion2{"memory.max", "memory.current", "active_file", "inactive_file"};

// A limit may be set on any group above the process's own. In a container, only the top one may be in sight.
std::vector<GroupFolder> group_and_ancestors(const GroupFolder& mount, const GroupFolder& group) {
  std::vector<GroupFolder> folders{mount};
  for (const GroupFolder& name : group.relative_path()) folders.push_back(folders.back() / name);
  return folders;
}

void heed_memory(ControlGroupLimits& limits, const GroupFolder& folder, const MemoryFiles& files) {
  int64_t limit = 0;
  if (!(std::ifstream(folder / files.limit) >> limit)) return;  // Also for "max".
  int64_t used = 0;
  std::ifstream(folder / files.usage) >> used;
  std::ifstream statistics(folder / "memory.stat");
  std::string name;
  for (int64_t bytes = 0; statistics >> name >> bytes;) {
    if (name == files.active_cache || name == files.inactive_cache) used -= bytes;
  }
  limits.memory_bytes = std::min(limits.memory_bytes, limit);
  limits.memory_room_bytes = std::min(limits.memory_room_bytes, limit - std::clamp<int64_t>(used, 0, limit));
}

// No quota is "max" in version 2, and -1 in version 1.
void heed_quota(ControlGroupLimits& limits, const GroupFolder& folder, bool is_version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_version_2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) limits.cpus = std::min(limits.cpus, ceil_div(quota, period));
}

}  // namespace

ControlGroupLimits control_group_limits(const std::filesystem::path& root) {
  ControlGroupLimits limits;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string number, controllers, group; std::getline(lines, number, ':') &&
                                               std::getline(lines, controllers, ':') &&
                                               std::getline(lines, group);) {
    // Version 1 mounts each list of controllers, such as "cpu,cpuacct", under its name. Version 2 names none.
    const bool is_version_2 = controllers.empty();
    for (const GroupFolder& folder : group_and_ancestors(root / "sys/fs/cgroup" / controllers, group)) {
      heed_memory(limits, folder, is_version_2 ? kMemoryVersion2 : kMemoryVersion1);
      heed_quota(limits, folder, is_version_2);
    }
  }
  return limits;
}

}  // namespace weft::job
