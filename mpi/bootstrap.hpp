// Joining the other ranks of a launch.
#pragma once

#include <memory>

#include "job/job.hpp"

namespace weft {

// Once per process. Without a launcher MPI is never started, and the job is this process alone.
std::unique_ptr<job::Job> join_job();
// Refuses a job that is only one of the tasks that srun started.
void check_launch(const job::Job& job);
// Collective, for a job from `join_job`. The bytes of this node's ranks, by local rank.
std::vector<std::string> all_gather_on_node(job::Job& job, const std::string& bytes);

}  // namespace weft
