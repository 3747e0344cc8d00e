// The memory that this process may still take.
#include <gtest/gtest.h>

#include "job/memory_room.hpp"
#include "support/scratch.hpp"

namespace weft::test {
namespace {

TEST(MemoryRoom, is_the_least_that_the_machine_and_any_control_group_leave) {
  const Scratch scratch;
  scratch.write("proc/meminfo", "MemTotal:      900 kB\nMemAvailable:     8 kB\n");
  EXPECT_EQ(job::memory_room_bytes(scratch.path()), 8192);

  scratch.write("proc/self/cgroup", "4:memory:/job/task\n0::/job/task\n");
  scratch.write("sys/fs/cgroup/job/task/memory.max", "max\n");
  scratch.write("sys/fs/cgroup/job/memory.max", "5000\n");
  scratch.write("sys/fs/cgroup/job/memory.current", "4000\n");
  scratch.write("sys/fs/cgroup/job/memory.stat", "anon 3700\ninactive_file 200\nactive_file 100\n");
  EXPECT_EQ(job::memory_room_bytes(scratch.path()), 1300);

  scratch.write("sys/fs/cgroup/memory/job/task/memory.limit_in_bytes", "9223372036854771712\n");
  scratch.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
  scratch.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "600\n");
  scratch.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 50\n");
  EXPECT_EQ(job::memory_room_bytes(scratch.path()), 150);
}

}  // namespace
}  // namespace weft::test
