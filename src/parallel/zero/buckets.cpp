#include "parallel/zero/buckets.hpp"

#include <algorithm>
#include <map>

namespace weft::parallel {
namespace {

// Elements. Joined parameters, and shards, start on a cache line in fp32, and on 32 bytes in 16 bits.
constexpr int64_t kAlignment = 16;

// A range of a flattened matrix as up to three boxes: the end of a row, whole rows, and the start of a row.
std::vector<Box> boxes_of(Range flat, int64_t cols) {
  std::vector<Box> boxes;
  for (int64_t at = flat.begin; at < flat.end; at += boxes.back().size()) {
    const int64_t row = at / cols, col = at % cols;
    const int64_t whole_rows = col == 0 ? (flat.end - at) / cols : 0;
    boxes.push_back(whole_rows > 0 ? Box{{row, row + whole_rows}, {0, cols}}
                                   : Box{{row, row + 1}, {col, std::min(cols, col + flat.end - at)}});
  }
  return boxes;
}

}  // namespace

Tensor Piece::in(const BucketTensors& tensors) const {
  if (!tensors[bucket]) return {};
  Tensor view =
      tensors[bucket].slice_cols({offset, offset + (box.rows.size() - 1) * stride + box.cols.size()});
  view.rows = box.rows.size();
  view.cols = box.cols.size();
  view.stride = stride;
  return view;
}

Buckets::Buckets(const ParameterRegistry& parameters, Mesh& mesh, const StoreOptions& options)
    : parameters_(parameters),
      mesh_(mesh),
      places_(parameters.parameter_count()),
      by_unit_(parameters.unit_count()) {
  // Making a group takes all ranks, also those that hold none of the parameters which need it.
  for (ParameterId id = 0; id < parameters.parameter_count(); ++id) {
    const Placement& placement = parameters.spec(id).placement;
    const std::vector<UnitId>& units = parameters.entry(id).units;
    if (placement.partial_gradient) mesh.tensor_copies(mesh.shape().tp / placement.shards);
    if (parameters.pipeline_rank(units.front()) != parameters.pipeline_rank(units.back()))
      mesh.pipeline_ends();
  }
  fill(options.bucket_bytes_for(mesh.shape().zero_size));
  for (Bucket& bucket : buckets_) {
    place_parameters(bucket);
    assign_groups(bucket, options.zero);
  }
}

std::vector<UnitId> Buckets::own_users(ParameterId id) const {
  std::vector<UnitId> users = parameters_.entry(id).units;
  std::erase_if(users, [&](UnitId unit) { return parameters_.pipeline_rank(unit) != mesh_.place().pp; });
  return users;
}

// Parameters share a bucket only if the same units use them and they are treated alike. So a tied weight has
// its own, and a bucket is laid out alike on all the ranks that exchange it.
void Buckets::fill(int64_t most_bytes) {
  std::map<ParameterId, std::vector<ParameterId>> by_leader;
  for (ParameterId id = 0; id < parameters_.parameter_count(); ++id) {
    const int holder = parameters_.spec(id).placement.expert_rank;
    if ((holder < 0 || holder == mesh_.ep().rank()) && !own_users(id).empty())
      by_leader[parameters_.entry(id).leader].push_back(id);
  }
  std::map<std::pair<std::vector<UnitId>, decltype(parameters_.entry(0).treatment())>, int> open_buckets;
  for (const auto& [leader, ids] : by_leader) {
    const ParameterRegistry::Entry& first = parameters_.entry(leader);
    int64_t elements = 0;
    for (const ParameterId id : ids) elements += parameters_.entry(id).stored_size();
    int& open = open_buckets.try_emplace({first.units, first.treatment()}, -1).first->second;
    if (open < 0 || (buckets_[open].size + elements) * size_of(DType::fp32) > most_bytes) {
      const std::vector<UnitId> users = own_users(leader);
      open = size();
      buckets_.push_back({.frozen = first.is_stateless(),
                          .packed = first.is_packed(),
                          .holds_buffers = first.spec.role == Role::buffer,
                          .users = static_cast<int>(users.size())});
      for (const UnitId unit : users) by_unit_[unit].push_back(open);
    }
    Bucket& bucket = buckets_[open];
    bucket.parameters.insert(bucket.parameters.end(), ids.begin(), ids.end());
    for (const ParameterId id : ids) places_[id].bucket = open;
    bucket.size += round_up(elements, kAlignment);
  }
}

// Matrices before vectors: each kind is then one slice to the optimiser, and one call clears all the vectors'
// gradients.
void Buckets::place_parameters(Bucket& bucket) {
  std::ranges::sort(bucket.parameters, {}, [&](ParameterId id) {
    return std::tuple{!parameters_.spec(id).is_matrix(), parameters_.entry(id).leader, id};
  });
  int64_t end = 0;
  for (const ParameterId id : bucket.parameters) {
    const int64_t begin = parameters_.entry(id).leader == id ? round_up(end, kAlignment) : end;
    end = begin + parameters_.entry(id).stored_size();
    places_[id].range = {begin, end};
  }
}

void Buckets::assign_groups(Bucket& bucket, int zero) {
  const ParameterRegistry::Entry& first = parameters_.entry(bucket.parameters.front());
  const Placement& placement = first.spec.placement;
  bucket.replicas = placement.expert_rank >= 0 ? &mesh_.expert_replicas() : &mesh_.replicas();
  const int copies = mesh_.shape().tp / placement.shards;
  if (copies > 1 && placement.partial_gradient) bucket.partners.push_back(&mesh_.tensor_copies(copies));
  if (copies > 1 && !placement.partial_gradient) bucket.twins = &mesh_.tensor_copies(copies);
  if (bucket.users < std::ssize(first.units)) bucket.partners.push_back(&mesh_.pipeline_ends());
  bucket.is_owner = bucket.replicas->across->rank() == 0 && mesh_.place().tp % copies == 0 &&
                    parameters_.pipeline_rank(first.units.front()) == mesh_.place().pp;

  const Group& group = *bucket.replicas->shard;
  bucket.size = round_up(bucket.size, kAlignment * group.size());
  bucket.zero = group.size() > 1 && !bucket.holds_buffers && (zero == 3 || !bucket.frozen) ? zero : 0;
  bucket.shard = part_of(bucket.size, group.size(), group.rank());
  bucket.held = bucket.zero > 0 ? bucket.shard : Range{0, bucket.size};
}

std::vector<Joined> Buckets::joined(std::span<const ParameterId> ids) const {
  std::vector<Joined> all;
  for (size_t i = 0, first = 0; i < ids.size(); ++i) {
    const ParameterRegistry::Entry& entry = parameters_.entry(ids[i]);
    if (i == 0 || entry.leader != parameters_.entry(ids[first]).leader) {
      first = i;
      all.push_back({.bucket = places_[ids[i]].bucket, .place = place_of(ids[i])});
    }
    Joined& last = all.back();
    last.ids = ids.subspan(first, i + 1 - first);
    last.place.end = place_of(ids[i]).end;
    last.rows = entry.spec.is_matrix() ? last.rows + entry.stored_rows() : 1;
    last.cols = entry.spec.is_matrix() ? entry.stored_cols() : last.place.size();
  }
  return all;
}

std::vector<Piece> Buckets::pieces(bool owned, int64_t most) const {
  std::vector<Piece> all;
  for (int index = 0; index < size(); ++index) {
    const Bucket& bucket = buckets_[index];
    if (bucket.packed || (owned && !bucket.is_owner)) continue;
    for (const ParameterId id : bucket.parameters) {
      const LocalShape& local = parameters_.local_shape(id);
      const Range place = place_of(id), flat = place.overlap(owned ? bucket.shard : bucket.held);
      for (const Box& own : boxes_of(flat.shifted(-place.begin), local.cols)) {
        for (int i = 0; i < std::ssize(local.boxes); ++i) {
          // From the local matrix to the global tensor, inside fused matrix i.
          const Box& fused = local.boxes[i];
          const int64_t down = fused.rows.begin - local.places[i].rows.begin;
          const int64_t right = fused.cols.begin - local.places[i].cols.begin;
          for (const Box& box :
               cut_into_pieces(fused.overlap({own.rows.shifted(down), own.cols.shifted(right)}), most)) {
            const int64_t at = place.begin + (box.rows.begin - down) * local.cols + box.cols.begin - right;
            all.push_back({.id = id,
                           .box = box,
                           .bucket = index,
                           .offset = at - bucket.held.begin,
                           .stride = local.cols});
          }
        }
      }
    }
  }
  return all;
}

// The owner's shard reaches its copies as a sum with zeros, in integers so that no bit changes.
void Buckets::spread(Device& device, const BucketTensors& tensors) const {
  for (int i = 0; i < size(); ++i) {
    if (!tensors[i]) continue;
    const Bucket& bucket = buckets_[i];
    const Tensor shard = bucket.shard_of(tensors[i]);
    if (!bucket.is_owner) device.zero(shard);
    const Tensor words = Tensor::borrow(shard.data, DType::i32, 1, shard.bytes() / size_of(DType::i32));
    if (bucket.twins != nullptr) bucket.twins->all_reduce(words).wait();
    for (Group* partners : bucket.partners) partners->all_reduce(words).wait();
    bucket.replicas->across->all_reduce(words).wait();
    if (bucket.zero == 0) bucket.replicas->shard->all_gather(tensors[i]).wait();
  }
}

}  // namespace weft::parallel
