// What can be learnt about the program that started this rank.
#pragma once

#include <sys/types.h>

namespace weft::mpi {

// By mpiexec or srun, rather than alone.
bool launched();
struct SlurmTask {
  int index = 0;
  int count = 0;  // 0 unless srun started this process as one of its tasks.
};
SlurmTask slurm_task();
// Who chose the ranks' cores, as far as this rank can tell. The greatest answer of any rank holds for all,
// since only those on the node of Open MPI 5's mpiexec can see its options.
enum class Binding { unknown, open_mpi_default, chosen };
Binding binding_seen();
// The nearest ancestor that is not part of the rank, as a wrapper script is.
pid_t launcher_process();
// Directly, or through the pipe that mpiexec puts in between.
bool errors_reach_terminal();
// Whether Open MPI's mpiexec would pass them on into a pipe that nobody reads. It ends the job if it has to.
bool errors_reach_closed_pipe();

}  // namespace weft::mpi
