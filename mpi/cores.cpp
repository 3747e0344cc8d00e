#include "mpi/cores.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <string>

#include "core/range.hpp"
#include "mpi/launcher.hpp"

namespace weft::mpi {
namespace {

// The CPUs of each physical core in the set, socket by socket.
std::vector<std::vector<int>> physical_cores(const cpu_set_t& cpus) {
  std::map<std::pair<int, int>, std::vector<int>> by_place;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    const std::string topology = fmt::format("/sys/devices/system/cpu/cpu{}/topology/", cpu);
    int socket = 0;
    int first_sibling = cpu;
    std::ifstream(topology + "physical_package_id") >> socket;
    std::ifstream(topology + "thread_siblings_list") >> first_sibling;
    by_place[{socket, first_sibling}].push_back(cpu);
  }
  std::vector<std::vector<int>> cores;
  cores.reserve(by_place.size());
  for (auto& [place, siblings] : by_place) cores.push_back(std::move(siblings));
  return cores;
}

}  // namespace

cpu_set_t own_cpus() {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}

void widen_default_binding(int local_rank, int local_size) {
  cpu_set_t allowed{};
  if (!bound_by_default() || sched_getaffinity(launcher_process(), sizeof allowed, &allowed) != 0) return;
  const auto cores = physical_cores(allowed);
  if (physical_cores(own_cpus()).size() > 1 || std::ssize(cores) < local_size) return;
  const Range share = part_of(std::ssize(cores), local_size, local_rank);
  cpu_set_t mine{};
  for (int64_t core = share.begin; core < share.end; ++core) {
    for (const int cpu : cores[core]) CPU_SET(cpu, &mine);
  }
  sched_setaffinity(0, sizeof mine, &mine);
}

int share_of_cores(const std::vector<cpu_set_t>& local_cpus) {
  const cpu_set_t mine = own_cpus();
  const auto sharers = std::count_if(local_cpus.begin(), local_cpus.end(), [&](cpu_set_t other) {
    CPU_AND(&other, &other, &mine);
    return CPU_COUNT(&other) > 0;
  });
  int64_t share = std::ssize(physical_cores(mine)) / std::max<int64_t>(sharers, 1);
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    share = std::min(share, ceil_div(quota, period) / std::ssize(local_cpus));
  }
  return static_cast<int>(std::max<int64_t>(share, 1));
}

}  // namespace weft::mpi
