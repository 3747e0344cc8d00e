// The limits that size a rank's threads and memory.
#include "job/control_groups.hpp"

#include <gtest/gtest.h>

#include "support/scratch.hpp"

namespace weft::test {
namespace {

TEST(ControlGroups, the_tightest_limit_above_the_task_holds_in_version_2) {
  const Scratch scratch;
  scratch.write("proc/self/cgroup", "0::/job/step/task\n");
  scratch.write("sys/fs/cgroup/job/step/task/memory.max", "max\n");
  scratch.write("sys/fs/cgroup/job/step/task/cpu.max", "max 100000\n");
  EXPECT_EQ(job::control_group_limits(scratch.path()).memory_bytes, INT64_MAX);
  EXPECT_EQ(job::control_group_limits(scratch.path()).cpus, INT64_MAX);

  scratch.write("sys/fs/cgroup/job/step/memory.max", "7000\n");
  scratch.write("sys/fs/cgroup/job/memory.max", "5000\n");
  scratch.write("sys/fs/cgroup/job/memory.current", "4000\n");
  scratch.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  const job::ControlGroupLimits limits = job::control_group_limits(scratch.path());
  EXPECT_EQ(limits.memory_bytes, 5000);
  EXPECT_EQ(limits.memory_room_bytes, 1000);
  EXPECT_EQ(limits.cpus, 3);
}

TEST(ControlGroups, a_container_of_version_1_sees_its_limits_at_the_top) {
  const Scratch scratch;
  scratch.write("proc/self/cgroup", "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n");
  scratch.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
  scratch.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  scratch.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(job::control_group_limits(scratch.path()).memory_bytes, 700);
  EXPECT_EQ(job::control_group_limits(scratch.path()).cpus, INT64_MAX);
  scratch.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(job::control_group_limits(scratch.path()).cpus, 2);
}

}  // namespace
}  // namespace weft::test
