// A rank's weights, gradients and optimiser state, in flat buckets, and the communication that keeps them in
// step with the other ranks'. Layers declare parameters and ask for views; they never see a bucket.
//
// A bucket is cut into equal parts, one for each rank of its shard group. Its gradient is always reduced by a
// reduce-scatter into those parts. The ZeRO stage only decides what stays cut afterwards:
//   0  nothing: the gradient is gathered again, and every rank updates the whole bucket
//   1  master weights and moments
//   2  also the gradient, whose whole form lives only from its first write until its reduction
//   3  also the weights, which are gathered for each use
#pragma once

#include <deque>
#include <exception>
#include <span>
#include <vector>

#include "core/device.hpp"
#include "parallel/mesh.hpp"
#include "parallel/zero/parameter.hpp"

namespace weft::parallel {

using ParameterId = int;
// The parameters that one layer uses. They are fetched together, and their gradients are finished together.
using UnitId = int;

struct StoreOptions {
  DType compute_type = DType::fp32;
  int zero = 0;
  int64_t bucket_bytes = 0;  // 0 leaves it to the size of the shard group.
  bool overlap = true;
  bool trains = true;  // Otherwise there are only weights.

  // A ring's latency grows with its ranks, so each rank's part of a bucket keeps its size.
  int64_t bucket_bytes_for(int shard_ranks) const {
    return bucket_bytes > 0 ? bucket_bytes : std::max(32, 4 * shard_ranks) * (int64_t{1} << 20);
  }
};

struct Gradient {
  Tensor values;  // fp32, shaped as the weight. If that is frozen it is absent, and has only the shape.
  bool written;   // If not, the values are garbage, and the caller must overwrite them all.
};

// Views of the state that this rank updates. They are not copies.
struct StateViews {
  Tensor master, gradient, exp_avg, exp_avg_sq;  // fp32; the gradient is the fully reduced one
};

// A box of a global tensor.
struct Piece : StateViews {
  ParameterId id = 0;
  Box box;
};

// A flat run that one optimiser call can update.
struct Segment : StateViews {
  Tensor rounded;  // Where the 16-bit weights go; absent in fp32.
  bool decays = false;
};

class ParameterStore {
 public:
  ParameterStore(Device& device, Mesh& mesh, const StoreOptions& options);
  // Waits for the last update's all-gathers.
  ~ParameterStore() noexcept(false) {
    if (std::uncaught_exceptions() == 0) settle();
  }

  // Setting up. Every rank declares the whole model, in one order, and keeps what its pipeline rank uses.
  UnitId add_unit(int pipeline_rank);
  ParameterId declare(UnitId unit, ParameterSpec spec);
  void share(UnitId unit, ParameterId id);
  // Keeps these, in rising order, end to end in one bucket, however large that becomes. Only a change of
  // placement parts them, since other ranks then sum the gradients. Returns those that stay together.
  std::vector<std::vector<ParameterId>> join(std::span<const ParameterId> ids);
  // Collective. The master weights must then be filled, through `held_pieces`, and published.
  void allocate();

  Device& device() const { return device_; }
  const StoreOptions& options() const { return options_; }
  int parameter_count() const { return static_cast<int>(parameters_.size()); }
  const ParameterSpec& spec(ParameterId id) const { return parameters_[id].spec; }
  const LocalShape& local_shape(ParameterId id) const { return parameters_[id].local; }

  // A unit's weights may be asked for between `fetch` and `release`. Fetch early: it does not wait.
  void fetch(UnitId unit);
  void release(UnitId unit);
  Tensor weight(ParameterId id) { return weights({&id, 1}).front(); }
  // Joined parameters come as one, matrices by rows and vectors end to end, so one GEMM serves several.
  std::vector<Tensor> weights(std::span<const ParameterId> ids);

  // A step. Each unit is finished once for each micro-batch, in the same order on all replicas.
  void begin_step(int micro_batches);
  // Joined as `weights` joins them.
  std::vector<Gradient> gradients(std::span<const ParameterId> ids);
  Gradient gradient(ParameterId id) { return gradients({&id, 1}).front(); }
  // For kernels that can only add: zeroed if nothing was written yet.
  Tensor gradient_to_add_to(const Gradient& gradient);
  void finish_unit(UnitId unit);
  void finish_gradients();
  // Adds the squares of the gradient elements that this rank answers for. total: fp64 [1, 1].
  void add_gradient_squares(const Tensor& total);
  std::vector<Segment> segments() const;
  // Shares the updated weights. The wait for a bucket comes at its next use.
  void publish_update();
  // Drops what `release` left for the rest of the pass.
  void end_pass();

  // The state in terms of global tensors. Over all ranks, the owned pieces have each element once.
  std::vector<Piece> held_pieces() { return pieces(false); }
  std::vector<Piece> owned_pieces() { return pieces(true); }
  // Collective. Gives every holder one section of the state, of which only the owned pieces were filled.
  void spread(Tensor StateViews::* section);
  // After the master weights were filled from outside.
  void publish_master();
  // Waits for all communication.
  void settle();
  // With overlap off, this is where a call is waited for.
  Handle overlapped(Handle handle) const;

 private:
  struct Parameter {
    ParameterSpec spec;
    LocalShape local;
    std::vector<UnitId> units;
    ParameterId leader = 0;  // The first of those that it is joined with, or itself.
    int bucket = -1;         // None if it is on another pipeline or expert rank.
    Range place;             // In the bucket.
    bool written = false;
  };

  struct Bucket {
    std::vector<ParameterId> parameters;
    int64_t size = 0;
    int users = 0;  // Units on this rank.
    int zero = 0;
    const Replicas* replicas = nullptr;
    // Each holds partial gradients to be added up, after the replicas' reduction.
    std::vector<Group*> partners;
    // Tensor ranks that hold the same weights and each compute their whole gradient, if any do.
    Group* twins = nullptr;
    bool is_owner = true;  // Of all the copies of its part, this rank's is the one that counts.
    Range part;            // This rank's.
    Range updated;         // What `state` covers: the part, or at stage 0 everything.

    Tensor weights, gradient;  // Whole.
    Tensor updated_weights;    // In the compute type.
    StateViews state;

    Handle weights_ready, gradient_ready;
    int holds = 0;
    int uses_left = 0;
    bool has_sum = false;  // At stages 2 and 3: an earlier micro-batch is already in `state.gradient`.

    Tensor part_of_gradient() const { return state.gradient.slice_cols(part.shifted(-updated.begin)); }
    // Each twin's gradient is summed by another group of replicas, and NCCL may round otherwise in each.
    bool twins_may_differ() const {
      return twins != nullptr && replicas->shard->size() * replicas->across->size() > 2;
    }
    bool summed_by_shard_group() const {
      return partners.empty() && !twins_may_differ() && replicas->across->size() == 1;
    }
  };

  struct Unit {
    int pipeline_rank = 0;
    std::vector<int> buckets;
  };

  struct Reduction {
    Bucket* bucket;
    Tensor gradient;
    Handle handle;
    bool last;  // Of the step.
  };

  // This rank's parameters, with those together that must stay so.
  std::vector<std::vector<ParameterId>> own_runs() const;
  std::vector<UnitId> own_users(const Parameter& parameter) const;
  void assign_buckets();
  void assign_groups(Bucket& bucket);
  void allocate_state(Bucket& bucket);
  std::vector<Piece> pieces(bool owned);
  // How many of `ids`, from the first, are joined, and their view of a whole bucket.
  size_t run_length(std::span<const ParameterId> ids) const;
  Tensor view_of_run(const Tensor& whole, std::span<const ParameterId> run) const;

  static void drop_gathered_weights(Bucket& bucket);
  // A pipeline revisits its layers for every micro-batch. Gathering and reducing each time would multiply the
  // traffic, so stages 2 and 3 then keep whole buckets until the step ends.
  bool keeps_whole_for_step() const { return mesh_.shape().pp > 1; }

  void open_gradient(Bucket& bucket);
  void start_reduction(Bucket& bucket);
  void retire_oldest_reduction();

  Device& device_;
  Mesh& mesh_;
  StoreOptions options_;
  std::vector<Parameter> parameters_;
  std::vector<Unit> units_;
  std::deque<Bucket> buckets_;
  std::deque<Reduction> reductions_;
};

}  // namespace weft::parallel
