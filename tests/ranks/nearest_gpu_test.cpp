// The ranks of a node agree on their GPUs. These are on no bus, so all are equally far.
#include "mpi/nearest_gpu.hpp"

#include <gtest/gtest.h>

#include "harness.hpp"

namespace weft::test {
namespace {

size_t choose_among(const std::vector<std::string>& uuids) {
  std::vector<GpuAddress> visible;
  visible.reserve(uuids.size());
  for (const std::string& uuid : uuids) visible.push_back({.uuid = uuid, .pci_domain = 0x7fff});
  return nearest_gpu(machine().job, visible);
}

TEST(NearestGpu, unknown_gpus_go_round_by_local_rank) {
  EXPECT_EQ(choose_among({"GPU 0", "GPU \"1\""}), machine().job.rank_info().local_rank % 2);
}

TEST(NearestGpu, the_others_make_way_for_a_rank_that_sees_only_one) {
  const int rank = machine().job.rank_info().local_rank;
  EXPECT_EQ(rank == 2 ? choose_among({"a"}) : choose_among({"a", "b", "c"}), (rank + 1) % 3);
}

}  // namespace
}  // namespace weft::test
