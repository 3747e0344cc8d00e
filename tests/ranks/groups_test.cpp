// The Group and Job contracts, and the groups that a mesh cuts from them.
#include <gtest/gtest.h>

#include "harness.hpp"

namespace weft::test {
namespace {

// Small whole numbers, whose sums are exact in every type.
std::vector<float> pattern(int rank, int64_t count) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>((i + int64_t{3} * rank) % 13);
  return values;
}

std::vector<float> summed_patterns(int ranks, int64_t count) {
  std::vector<float> sums(count);
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<float> values = pattern(rank, count);
    for (int64_t i = 0; i < count; ++i) sums[i] += values[i];
  }
  return sums;
}

std::unique_ptr<Group> everyone() { return machine().make_group(0, machine().job.rank(), {}); }

TEST(Groups, all_reduce_sums_any_type_and_size) {
  const std::unique_ptr<Group> group = everyone();
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    for (const int64_t count : {0, 1, 1001, 900001}) {
      const Tensor x = upload(pattern(group->rank(), count), dtype, 1, count);
      group->all_reduce(x).wait();
      EXPECT_TRUE(download(x) == summed_patterns(group->size(), count)) << name_of(dtype) << " " << count;
    }
  }
}

TEST(Groups, calls_run_in_order_without_a_wait_between_them) {
  const std::unique_ptr<Group> group = everyone();
  const int64_t count = int64_t{300000} * group->size();
  const Tensor x = upload(pattern(group->rank(), count), DType::fp32, 1, count);
  Handle scattered = group->reduce_scatter(x);
  group->all_gather(x).wait();
  scattered.wait();
  EXPECT_TRUE(download(x) == summed_patterns(group->size(), count));
}

TEST(Groups, crossing_transfers_of_unequal_sizes_arrive) {
  const std::unique_ptr<Group> group = everyone();
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  const auto count_from = [](int rank) { return int64_t{50000} * rank; };
  for (int peer = 0; peer < group->size(); ++peer) {
    if (peer == group->rank()) continue;
    const int64_t count = count_from(group->rank());
    sends.push_back({upload(pattern(peer, count), DType::fp32, 1, count), peer});
    receives.push_back({machine().device.allocate(DType::fp32, 1, count_from(peer)), peer});
  }
  group->exchange(sends, receives).wait();
  for (const auto& [tensor, peer] : receives)
    EXPECT_TRUE(download(tensor) == pattern(group->rank(), count_from(peer)));
}

TEST(Groups, the_job_shares_bytes_and_numbers) {
  job::Job& job = machine().job;
  std::vector<std::string> texts(job.size());
  for (int rank = 0; rank < job.size(); ++rank) texts[rank].assign(rank, static_cast<char>('a' + rank));
  EXPECT_EQ(job.all_gather(texts[job.rank()]), texts);
  EXPECT_EQ(job.gather(texts[job.rank()]), job.leads() ? texts : std::vector<std::string>());
  EXPECT_EQ(job.broadcast(job.leads() ? "first" : "some other rank"), "first");
  EXPECT_EQ(job.sum(2), 2 * job.size());
  EXPECT_EQ(job.all_gather_values(int64_t{-256} * job.rank()).back(), -256 * (job.size() - 1));
  EXPECT_EQ(job.sum_over_node(2), 2 * job.rank_info().local_size);
  EXPECT_EQ(job.maximum({1.0 * job.rank(), -1.0 * job.rank()}), (std::vector<double>{job.size() - 1.0, 0}));
}

// The job's ranks in the group, in the group's order.
std::vector<float> members(Group& group) {
  const Tensor ranks =
      upload(std::vector<float>(group.size(), machine().job.rank()), DType::fp32, 1, group.size());
  group.all_gather(ranks).wait();
  return download(ranks);
}

TEST(Mesh, groups_follow_the_rank_formula) {
  const std::vector<parallel::MeshShape> shapes{{.dp = 3, .tp = 2, .pp = 2},
                                                {.dp = 2, .tp = 2, .cp = 3, .zero_size = 2}};
  for (const parallel::MeshShape& shape : shapes) {
    parallel::Mesh mesh(shape, machine().job.rank(), machine().make_group);
    const auto varying = [&](int parallel::MeshPlace::* axis, int count) {
      std::vector<float> ranks(count);
      for (int i = 0; i < count; ++i) {
        parallel::MeshPlace at = mesh.place();
        at.*axis = i;
        ranks[i] = static_cast<float>(((at.pp * shape.dp + at.dp) * shape.cp + at.cp) * shape.tp + at.tp);
      }
      return ranks;
    };
    EXPECT_EQ(members(mesh.tp()), varying(&parallel::MeshPlace::tp, shape.tp));
    EXPECT_EQ(members(mesh.cp()), varying(&parallel::MeshPlace::cp, shape.cp));
    mesh.open_links({.ranks = shape.pp});
    if (shape.pp == 2) {
      EXPECT_EQ(members(mesh.link_to(1 - mesh.place().pp)), varying(&parallel::MeshPlace::pp, shape.pp));
    }
    if (shape.cp == 1) {
      EXPECT_EQ(members(*mesh.replicas().shard), varying(&parallel::MeshPlace::dp, shape.dp));
    }
    const parallel::Replicas& replicas = mesh.replicas();
    EXPECT_EQ(replicas.across->rank() * replicas.shard->size() + replicas.shard->rank(),
              mesh.place().dp * shape.cp + mesh.place().cp);
  }
}

}  // namespace
}  // namespace weft::test
