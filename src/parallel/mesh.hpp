// The ranks as a grid, rank = ((pp_i·dp + dp_i)·cp + cp_i)·tp + tp_i, and the groups that are cut from it.
#pragma once

#include <map>
#include <memory>

#include "core/group.hpp"
#include "core/timeline.hpp"
#include "parallel/pipeline/schedule.hpp"

namespace weft::parallel {

struct MeshShape {
  int dp = 1;
  int tp = 1;
  int cp = 1;
  int pp = 1;
  int zero_size = 0;   // Replicas in a shard group; 0 for all of them.
  int inner_ring = 0;  // Places in an inner ring; 0 for a single ring.
  int ep = 1;          // Consecutive data ranks that share out the experts. It adds no ranks.
  int ulysses = 1;     // Consecutive cp ranks that trade tokens for heads, and have one place in the ring.

  int ranks() const { return dp * tp * cp * pp; }
  int replicas() const { return dp * cp; }
  int ring() const { return cp / ulysses; }
};

struct MeshPlace {
  int dp = 0;
  int tp = 0;
  int cp = 0;
  int pp = 0;
};

MeshPlace place_of(int rank, const MeshShape& shape);
int rank_at(const MeshPlace& place, const MeshShape& shape);

// The ranks that hold the same weights, as a grid of their own.
struct Replicas {
  std::unique_ptr<Group> shard;   // Consecutive replicas, which cut each bucket among them.
  std::unique_ptr<Group> across;  // The owners of one part, one from each shard group.
};

enum class MeshAxis : uint8_t { dp, tp, cp, pp, ep, all };
// Activations travel for each micro-batch, ZeRO's buckets as its stage says, and sums once in a step.
enum class Cargo : uint8_t { activations, buckets, sums };

struct GroupRole : GroupUse {
  MeshAxis axis;
  Cargo cargo;
};

// A `GroupMaker` that is also told the outcome, so that it can stand in for the other ranks.
using SizedGroupMaker =
    std::function<std::unique_ptr<Group>(int color, int rank, int size, const GroupRole& role)>;

// All ranks build it together, and ask together for any group that is made on demand.
class Mesh {
 public:
  // With a timeline, all groups record their calls on it.
  Mesh(const MeshShape& shape, int rank, GroupMaker make_group, Timeline* timeline = nullptr);
  Mesh(SizedGroupMaker make_group, const MeshShape& shape, int rank, Timeline* timeline = nullptr);

  const MeshShape& shape() const { return shape_; }
  const MeshPlace& place() const { return place_; }
  Timeline* timeline() const { return timeline_; }

  Group& world() const { return world_ ? *world_ : *spanning_group(); }
  Group& tp() const { return *tp_; }
  Group& cp() const { return *cp_; }
  // The cp ranks once more, for the slow transfers between inner rings, behind which others must not queue.
  Group& outer_ring() const { return *outer_ring_; }
  Group& ulysses() const { return *ulysses_; }
  Group& ep() const { return *ep_; }
  // The dp×cp ranks.
  const Replicas& replicas() const { return replicas_; }
  // The (dp/ep)×cp ranks that hold the same experts.
  const Replicas& expert_replicas() const { return shape_.ep > 1 ? expert_replicas_ : replicas_; }

  // Made on demand: this rank's run of `count` consecutive tensor ranks.
  Group& tensor_copies(int count);
  // Made on demand: the first and last pipeline ranks, which share a tied weight.
  Group& pipeline_ends();
  // On demand: a group of two for each pipeline rank that this one has a neighbouring stage on.
  void open_links(const PipelineShape& pipeline);
  Group& link_to(int pipeline_rank) const { return *links_.at(pipeline_rank); }
  // On demand: for tensor ranks that pass blocks of tokens to each other.
  void connect_tensor_ranks();
  // On demand: for cp ranks that trade tokens for heads.
  void connect_context_ranks();
  // Once: for the ranks that have parts of one weight, and bring them together on one of them.
  void connect_weight_shards();

  // The cp rank to which a block of ring attention goes: so many inner rings on, and so many places within
  // one.
  int ring_neighbour(int rings, int places) const;

 private:
  Group* spanning_group() const;
  void make_rings();
  Replicas make_expert_replicas() const;
  std::unique_ptr<Group> make(const GroupRole& role, int color, int rank, int size) const;
  // The ranks that agree with this one in all but one digit of the rank, which has the given stride and
  // count.
  std::unique_ptr<Group> along(const GroupRole& role, int stride, int count) const;

  MeshShape shape_;
  int rank_;
  MeshPlace place_;
  SizedGroupMaker make_group_;
  Timeline* timeline_;
  std::unique_ptr<Group> world_, tp_, cp_, outer_ring_, ulysses_, ep_, pipeline_ends_;
  Replicas replicas_, expert_replicas_;
  std::map<int, std::unique_ptr<Group>> tensor_copies_, links_;
  bool tensor_ranks_connected_ = false, context_ranks_connected_ = false;
};

}  // namespace weft::parallel
