#include "parallel/mesh.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.hpp"

namespace weft::parallel {
namespace {

// A pipeline's receives wait beside whole actions, and a ring's beside attention, so they get few channels.
// The replicas' large collectives get as many as NCCL likes.
constexpr GroupUse kLinkUse{.has_collectives = false, .most_channels = 2};
constexpr GroupUse kOuterRingUse{.has_collectives = false, .most_channels = 4};
constexpr GroupUse kRingUse{.most_channels = 4};
constexpr GroupUse kSmallSumsUse{.most_channels = 2};
constexpr GroupUse kSharedHeadsUse{.most_channels = 4};
constexpr GroupUse kExpertUse{.most_channels = 8};
constexpr GroupUse kTensorUse{.most_channels = 16};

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
  if (shape_.inner_ring == 0) shape_.inner_ring = shape.cp;
  WEFT_ASSERT(rank < shape.ranks() && shape.replicas() % shape_.zero_size == 0);
  tp_ = along("tp", 1, shape.tp, kTensorUse);
  make_rings();
  replicas_.shard = along("replicas", shape.tp, shape_.zero_size);
  replicas_.across = along("shard groups", shape.tp * shape_.zero_size, shape.replicas() / shape_.zero_size);
  ep_ = along("ep", shape.tp * shape.cp, shape.ep, kExpertUse);
  connect_all(*ep_);
  if (shape.ep > 1) expert_replicas_ = make_expert_replicas();
  if (spanning_group() == nullptr) world_ = along("world", 1, shape.ranks(), kSmallSumsUse);
}

Group* Mesh::spanning_group() const {
  if (shape_.tp == shape_.ranks()) return tp_.get();
  if (shape_.zero_size == shape_.ranks()) return replicas_.shard.get();
  return shape_.replicas() / shape_.zero_size == shape_.ranks() ? replicas_.across.get() : nullptr;
}

int Mesh::ring_neighbour(int rings, int places) const {
  const int inner = shape_.inner_ring, count = shape_.cp / inner;
  return (place_.cp / inner + rings % count + count) % count * inner +
         (place_.cp % inner + places % inner + inner) % inner;
}

// Keys and values go one place on, or one ring on. Their gradients go both at once at the end of a lap.
void Mesh::make_rings() {
  const auto connect = [&](Group& group, int rings, int places) {
    if (ring_neighbour(rings, places) != place_.cp)
      group.connect({{ring_neighbour(rings, places)}, {ring_neighbour(-rings, -places)}});
  };
  cp_ = along("sp", shape_.tp, shape_.cp, kRingUse);
  connect(*cp_, 0, 1);
  if (shape_.inner_ring == shape_.cp) return;
  connect(*cp_, 1, 1);
  outer_ring_ = along("outer ring", shape_.tp, shape_.cp, kOuterRingUse);
  connect(*outer_ring_, 1, 0);
}

Replicas Mesh::make_expert_replicas() const {
  const int count = shape_.replicas() / shape_.ep;
  const int shard_size = std::gcd(shape_.zero_size, count);
  const int index = place_.dp / shape_.ep * shape_.cp + place_.cp;
  const int first_color = ((place_.pp * shape_.ep + place_.dp % shape_.ep) * shape_.tp + place_.tp) * count;
  const auto group = [&](const char* name, int size, int color, int rank) {
    return size == 1 ? make_solo_group() : make(name, first_color + color, rank, size);
  };
  return {group("expert replicas", shard_size, index / shard_size, index % shard_size),
          group("expert shard groups", count / shard_size, index % shard_size, index / shard_size)};
}

std::unique_ptr<Group> Mesh::make(const char* name, int color, int rank, int size,
                                  const GroupUse& use) const {
  std::unique_ptr<Group> group =
      make_group_(color, rank, size, {use.has_collectives, use.most_channels, name});
  group->set_name(name);
  return timeline_ != nullptr ? traced(std::move(group), *timeline_, name) : std::move(group);
}

std::unique_ptr<Group> Mesh::along(const char* name, int stride, int count, const GroupUse& use) const {
  if (count == 1) return make_solo_group();
  const int index = rank_ / stride % count;
  return make(name, rank_ - index * stride, index, count, use);
}

Group& Mesh::tensor_copies(int count) {
  if (count == shape_.tp) return *tp_;
  std::unique_ptr<Group>& group = tensor_copies_[count];
  if (!group) group = along("shared heads", 1, count, kSharedHeadsUse);
  return *group;
}

Group& Mesh::pipeline_ends() {
  if (!pipeline_ends_) {
    const bool at_an_end = place_.pp == 0 || place_.pp == shape_.pp - 1;
    pipeline_ends_ =
        at_an_end ? make("tied weight", rank_ % (shape_.tp * shape_.replicas()), place_.pp == 0 ? 0 : 1, 2)
                  : make("tied weight", rank_, 0, 1);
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
    std::unique_ptr<Group> link =
        make("pp", color, is_second ? 1 : 0, is_first || is_second ? 2 : 1, kLinkUse);
    if (link->size() == 1) continue;
    connect_all(*link);
    links_[is_second ? previous : (place_.pp + 1) % shape_.pp] = std::move(link);
  }
}

void Mesh::connect_tensor_ranks() {
  if (!std::exchange(tensor_ranks_connected_, true)) connect_all(*tp_);
}

}  // namespace weft::parallel
