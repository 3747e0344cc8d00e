#include "parallel/mesh.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.hpp"

namespace weft::parallel {
namespace {

// A pipeline's receives wait beside whole actions, and a ring's beside attention, so they get few channels.
// The replicas' large collectives get as many as NCCL likes.
constexpr GroupRole kLink{{false, 2, "pp"}, MeshAxis::pp, Cargo::activations};
constexpr GroupRole kOuterRing{{false, 4, "outer ring"}, MeshAxis::cp, Cargo::activations};
constexpr GroupRole kRing{{.most_channels = 4, .name = "sp"}, MeshAxis::cp, Cargo::activations};
constexpr GroupRole kUlysses{{false, 16, "ulysses"}, MeshAxis::cp, Cargo::activations};
constexpr GroupRole kExperts{{.most_channels = 8, .name = "ep"}, MeshAxis::ep, Cargo::activations};
constexpr GroupRole kTensor{{.most_channels = 16, .name = "tp"}, MeshAxis::tp, Cargo::activations};
constexpr GroupRole kSharedHeads{{.most_channels = 4, .name = "shared heads"}, MeshAxis::tp, Cargo::sums};
constexpr GroupRole kTiedWeight{{.name = "tied weight"}, MeshAxis::pp, Cargo::sums};
constexpr GroupRole kReplicas{{.name = "replicas"}, MeshAxis::dp, Cargo::buckets};
constexpr GroupRole kShardGroups{{.name = "shard groups"}, MeshAxis::dp, Cargo::sums};
constexpr GroupRole kExpertReplicas{{.name = "expert replicas"}, MeshAxis::dp, Cargo::buckets};
constexpr GroupRole kExpertShardGroups{{.name = "expert shard groups"}, MeshAxis::dp, Cargo::sums};
constexpr GroupRole kWorld{{.most_channels = 2, .name = "world"}, MeshAxis::all, Cargo::sums};

void connect_all(Group& group) {
  std::vector<int> others(group.size());
  std::iota(others.begin(), others.end(), 0);
  std::erase(others, group.rank());
  group.connect({others, others});
}

}  // namespace

MeshPlace place_of(int rank, const MeshShape& shape) {
  return {.dp = rank / (shape.tp * shape.cp) % shape.dp,
          .tp = rank % shape.tp,
          .cp = rank / shape.tp % shape.cp,
          .pp = rank / (shape.tp * shape.replicas())};
}

int rank_at(const MeshPlace& place, const MeshShape& shape) {
  return ((place.pp * shape.dp + place.dp) * shape.cp + place.cp) * shape.tp + place.tp;
}

Mesh::Mesh(const MeshShape& shape, int rank, GroupMaker make_group, Timeline* timeline)
    : Mesh([make = std::move(make_group)](int color, int key, int /*size*/,
                                          const GroupUse& use) { return make(color, key, use); },
           shape, rank, timeline) {}

Mesh::Mesh(SizedGroupMaker make_group, const MeshShape& shape, int rank, Timeline* timeline)
    : shape_(shape),
      rank_(rank),
      place_(place_of(rank, shape)),
      make_group_(std::move(make_group)),
      timeline_(timeline) {
  if (shape_.zero_size == 0) shape_.zero_size = shape.replicas();
  if (shape_.inner_ring == 0) shape_.inner_ring = shape.ring();
  WEFT_ASSERT(rank < shape.ranks() && shape.replicas() % shape_.zero_size == 0);
  tp_ = along(kTensor, 1, shape.tp);
  make_rings();
  ulysses_ = along(kUlysses, shape.tp, shape.ulysses);
  connect_all(*ulysses_);
  replicas_.shard = along(kReplicas, shape.tp, shape_.zero_size);
  replicas_.across = along(kShardGroups, shape.tp * shape_.zero_size, shape.replicas() / shape_.zero_size);
  ep_ = along(kExperts, shape.tp * shape.cp, shape.ep);
  connect_all(*ep_);
  if (shape.ep > 1) expert_replicas_ = make_expert_replicas();
  if (spanning_group() == nullptr) world_ = along(kWorld, 1, shape.ranks());
}

Group* Mesh::spanning_group() const {
  if (shape_.tp == shape_.ranks()) return tp_.get();
  if (shape_.zero_size == shape_.ranks()) return replicas_.shard.get();
  return shape_.replicas() / shape_.zero_size == shape_.ranks() ? replicas_.across.get() : nullptr;
}

int Mesh::ring_neighbour(int rings, int places) const {
  const int inner = shape_.inner_ring, count = shape_.ring() / inner, own = place_.cp / shape_.ulysses;
  const int place =
      (own / inner + rings % count + count) % count * inner + (own % inner + places % inner + inner) % inner;
  return place_.cp + (place - own) * shape_.ulysses;
}

// Keys and values go one place on, or one ring on. Their gradients go both at once at the end of a lap.
void Mesh::make_rings() {
  const auto connect = [&](Group& group, int rings, int places) {
    if (ring_neighbour(rings, places) != place_.cp)
      group.connect({{ring_neighbour(rings, places)}, {ring_neighbour(-rings, -places)}});
  };
  cp_ = along(kRing, shape_.tp, shape_.cp);
  connect(*cp_, 0, 1);
  if (shape_.inner_ring == shape_.ring()) return;
  connect(*cp_, 1, 1);
  outer_ring_ = along(kOuterRing, shape_.tp, shape_.cp);
  connect(*outer_ring_, 1, 0);
}

Replicas Mesh::make_expert_replicas() const {
  const int count = shape_.replicas() / shape_.ep;
  const int shard_size = std::gcd(shape_.zero_size, count);
  const int index = place_.dp / shape_.ep * shape_.cp + place_.cp;
  const int first_color = ((place_.pp * shape_.ep + place_.dp % shape_.ep) * shape_.tp + place_.tp) * count;
  const auto group = [&](const GroupRole& role, int size, int color, int rank) {
    return size == 1 ? make_solo_group() : make(role, first_color + color, rank, size);
  };
  return {group(kExpertReplicas, shard_size, index / shard_size, index % shard_size),
          group(kExpertShardGroups, count / shard_size, index % shard_size, index / shard_size)};
}

std::unique_ptr<Group> Mesh::make(const GroupRole& role, int color, int rank, int size) const {
  std::unique_ptr<Group> group = make_group_(color, rank, size, role);
  group->set_name(role.name);
  return timeline_ != nullptr ? traced(std::move(group), *timeline_, role.name) : std::move(group);
}

std::unique_ptr<Group> Mesh::along(const GroupRole& role, int stride, int count) const {
  if (count == 1) return make_solo_group();
  const int index = rank_ / stride % count;
  return make(role, rank_ - index * stride, index, count);
}

Group& Mesh::tensor_copies(int count) {
  if (count == shape_.tp) return *tp_;
  std::unique_ptr<Group>& group = tensor_copies_[count];
  if (!group) group = along(kSharedHeads, 1, count);
  return *group;
}

Group& Mesh::pipeline_ends() {
  if (!pipeline_ends_) {
    const bool at_an_end = place_.pp == 0 || place_.pp == shape_.pp - 1;
    pipeline_ends_ =
        at_an_end ? make(kTiedWeight, rank_ % (shape_.tp * shape_.replicas()), place_.pp == 0 ? 0 : 1, 2)
                  : make(kTiedWeight, rank_, 0, 1);
  }
  return *pipeline_ends_;
}

// Link i joins the pipeline ranks i and i + 1. Making groups takes the whole job, so each round makes links
// that have no rank in common: the even ones, the odd ones, and on a ring of odd length the last.
void Mesh::open_links(const PipelineShape& pipeline) {
  if (shape_.pp == 1 || !links_.empty()) return;
  const bool wraps = pipeline.chunks > 1 && pipeline.schedule != Schedule::zbv && shape_.pp > 2;
  const int count = wraps ? shape_.pp : shape_.pp - 1, previous = (place_.pp + shape_.pp - 1) % shape_.pp;
  const auto round_of = [&](int link) { return link + 1 == shape_.pp && link % 2 == 0 ? 2 : link % 2; };
  for (int round = 0; round < std::min(count, wraps && count % 2 == 1 ? 3 : 2); ++round) {
    const bool is_second = previous < count && round_of(previous) == round;
    const bool is_first = place_.pp < count && round_of(place_.pp) == round;
    const int color = is_second ? rank_ + (previous - place_.pp) * shape_.tp * shape_.replicas() : rank_;
    std::unique_ptr<Group> link = make(kLink, color, is_second ? 1 : 0, is_first || is_second ? 2 : 1);
    if (link->size() == 1) continue;
    connect_all(*link);
    links_[is_second ? previous : (place_.pp + 1) % shape_.pp] = std::move(link);
  }
}

void Mesh::connect_tensor_ranks() {
  if (!std::exchange(tensor_ranks_connected_, true)) connect_all(*tp_);
}

void Mesh::connect_context_ranks() {
  if (!std::exchange(context_ranks_connected_, true)) connect_all(*cp_);
}

void Mesh::connect_weight_shards() {
  connect_tensor_ranks();
  connect_all(*replicas_.shard);
  if (shape_.ep > 1) connect_all(*expert_replicas_.shard);
}

}  // namespace weft::parallel
