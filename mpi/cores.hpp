// Sharing a node's cores among its ranks.
#pragma once

#include <sched.h>

#include <vector>

namespace weft::mpi {

cpu_set_t own_cpus();

// Unless told otherwise, mpiexec binds each rank of a small job to a single core, which would starve its
// threads. If that happened, this moves the calling thread to its share of the launcher's cores. A binding
// that the user or Slurm chose is left alone.
void widen_default_binding(int local_rank, int local_size);

// How many threads this rank should run, given the CPUs of every rank on its node, its own included. It
// counts physical cores and heeds a container's CPU quota.
int share_of_cores(const std::vector<cpu_set_t>& local_cpus);

}  // namespace weft::mpi
