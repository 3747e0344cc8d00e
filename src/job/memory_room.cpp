#include "job/memory_room.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "job/control_groups.hpp"

namespace weft::job {
namespace {

// Zero without /proc.
int64_t meminfo_bytes(const std::filesystem::path& root, std::string_view label) {
  std::ifstream file(root / "proc/meminfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(label)) return std::strtoll(&line[label.size()], nullptr, 10) * 1024;
  }
  return 0;
}

}  // namespace

int64_t host_memory_bytes() {
  return std::min(int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE),
                  control_group_limits().memory_bytes);
}

int64_t memory_room_bytes(const std::filesystem::path& root) {
  return std::min(meminfo_bytes(root, "MemAvailable:"), control_group_limits(root).memory_room_bytes);
}

int64_t free_swap_bytes() { return meminfo_bytes("/", "SwapFree:"); }

}  // namespace weft::job
