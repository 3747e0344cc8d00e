#include "mpi/cores.hpp"

#include <algorithm>

#include "base/range.hpp"
#include "job/control_groups.hpp"
#include "mpi/launcher.hpp"

namespace weft::mpi {

cpu_set_t own_cpus() {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}

void widen_default_binding(const Topology& topology, int local_rank, int local_size) {
  cpu_set_t allowed{};
  if (sched_getaffinity(launcher_process(), sizeof allowed, &allowed) != 0) return;
  const std::vector<cpu_set_t> cores = topology.physical_cores(allowed);
  if (topology.physical_cores(own_cpus()).size() > 1 || std::ssize(cores) < local_size) return;
  const Range share = part_of(std::ssize(cores), local_size, local_rank);
  cpu_set_t mine{};
  for (int64_t core = share.begin; core < share.end; ++core) CPU_OR(&mine, &mine, &cores[core]);
  sched_setaffinity(0, sizeof mine, &mine);
}

int share_of_cores(const Topology& topology, const std::vector<cpu_set_t>& local_cpus) {
  const cpu_set_t mine = own_cpus();
  const auto sharers = std::count_if(local_cpus.begin(), local_cpus.end(), [&](cpu_set_t other) {
    CPU_AND(&other, &other, &mine);
    return CPU_COUNT(&other) > 0;
  });
  const int64_t share = std::min(std::ssize(topology.physical_cores(mine)) / std::max<int64_t>(sharers, 1),
                                 job::control_group_limits().cpus / std::ssize(local_cpus));
  return static_cast<int>(std::max<int64_t>(share, 1));
}

}  // namespace weft::mpi
