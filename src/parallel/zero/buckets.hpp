// Where a rank's parameters lie in flat buckets, and which ranks hold the same ones. It owns no memory.
//
// A bucket is cut into equal shards, one for each rank of its shard group. Its gradient is always reduced by
// a reduce-scatter into those. The ZeRO stage only decides what stays sharded afterwards:
//   0  nothing: the gradient is gathered again, and every rank updates the whole bucket
//   1  master weights and optimiser state
//   2  also the gradient, whose whole form lives only from its first write until its reduction
//   3  also the weights, which are gathered for each use
// A frozen bucket has only weights, so its stage is 0 or 3.
#pragma once

#include <functional>

#include "core/device.hpp"
#include "parallel/mesh.hpp"
#include "parallel/zero/parameter.hpp"

namespace weft::parallel {

struct StoreOptions {
  DType compute_type = DType::fp32;
  bool fp8 = false;  // As in `Precision`.
  int zero = 0;
  int64_t bucket_bytes = 0;  // 0 leaves it to the size of the shard group.
  bool overlap = true;
  bool trains = true;  // Otherwise every parameter is frozen.
  std::function<bool(const ParameterSpec&)> freezes{};
  bool nf4 = false;           // For the blocks' matrices that it `freezes`.
  bool muon = false;          // For the blocks' matrices, which then have buckets of their own.
  bool offload = false;       // A GPU's masters and optimiser state lie in host memory.
  bool exact = false;         // Gradients are summed in `FixedPoint`.
  std::string glob_prefix{};  // What a parameter's name starts with in a user's globs.

  bool offloads_from(const DeviceModel& device) const {
    return offload && trains && device.kind != DeviceKind::cpu;
  }
  // A ring's latency grows with its ranks, so each rank's shard of a bucket keeps its size.
  int64_t bucket_bytes_for(int shard_ranks) const {
    return bucket_bytes > 0 ? bucket_bytes : std::max(32, 4 * shard_ranks) * (int64_t{1} << 20);
  }
  // With overlap off, this is where a call is waited for.
  Handle overlapped(Handle handle) const {
    if (!overlap) handle.wait();
    return handle;
  }
};

struct Bucket {
  std::vector<ParameterId> parameters;  // As they lie: matrices, then vectors.
  int64_t size = 0;
  bool frozen = false;
  bool packed = false;  // Its elements are words of NF4, of which there are no pieces.
  bool holds_buffers = false;
  int users = 0;  // Units on this rank.
  int zero = 0;
  const Replicas* replicas = nullptr;
  std::vector<Group*> partners;  // Each holds partial gradients, to be added after the replicas' reduction.
  Group* twins = nullptr;        // Tensor ranks with the same weights that each compute their whole gradient.
  bool is_owner = true;          // Of all the copies of its shard, this rank's is the one that counts.
  Range shard;                   // This rank's.
  Range held;                    // What this rank updates: the shard, or at stage 0 everything.

  Tensor shard_of(const Tensor& over_held) const { return over_held.slice_cols(shard.shifted(-held.begin)); }
};

// A value for each element that this rank holds: for each bucket [1, held.size()], or absent.
using BucketTensors = std::vector<Tensor>;

// A box of a global tensor that lies in a bucket.
struct Piece {
  ParameterId id = 0;
  Box box;
  int bucket = 0;
  int64_t offset = 0, stride = 0;  // In the held range.

  // A view in the box's shape, or absent if the bucket's tensor is.
  Tensor in(const BucketTensors& tensors) const;
};

// Joined parameters as one: matrices by rows and vectors end to end, so one GEMM serves several.
struct Joined {
  std::span<const ParameterId> ids;
  int bucket = 0;
  Range place;
  int64_t rows = 0, cols = 0;

  Tensor in(const Tensor& whole) const { return whole.slice_cols(place).reshape(rows, cols); }
};

class Buckets {
 public:
  // Collective. Takes the parameters that this rank's pipeline and expert ranks use.
  Buckets(const ParameterRegistry& parameters, Mesh& mesh, const StoreOptions& options);

  int size() const { return static_cast<int>(buckets_.size()); }
  const Bucket& operator[](int bucket) const { return buckets_[bucket]; }
  const std::vector<int>& used_by(UnitId unit) const { return by_unit_[unit]; }
  Range place_of(ParameterId id) const { return places_[id].range; }
  // Cuts `ids` wherever they are not joined.
  std::vector<Joined> joined(std::span<const ParameterId> ids) const;
  // A pipeline revisits its layers for every micro-batch. Gathering and reducing each time would multiply the
  // traffic, so stages 2 and 3 then keep whole buckets until the step ends.
  bool stay_whole_for_step() const { return mesh_.shape().pp > 1; }

  // Over all ranks, the owned pieces have each element once. None has more than `most` elements.
  std::vector<Piece> held_pieces(int64_t most = INT64_MAX / 2) const { return pieces(false, most); }
  std::vector<Piece> owned_pieces(int64_t most = INT64_MAX / 2) const { return pieces(true, most); }
  // Collective. Gives every holder the values of `tensors`, of which only the owned pieces were filled.
  void spread(Device& device, const BucketTensors& tensors) const;

 private:
  struct Place {
    int bucket = -1;  // None if the parameter is on another pipeline or expert rank.
    Range range;
  };

  std::vector<UnitId> own_users(ParameterId id) const;
  void fill(int64_t most_bytes);
  void place_parameters(Bucket& bucket);
  void assign_groups(Bucket& bucket, int zero);
  std::vector<Piece> pieces(bool owned, int64_t most) const;

  const ParameterRegistry& parameters_;
  Mesh& mesh_;
  std::vector<Bucket> buckets_;
  std::vector<Place> places_;
  std::vector<std::vector<int>> by_unit_;
};

}  // namespace weft::parallel
