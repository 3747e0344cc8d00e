// ParameterStore: the weights' comings and goings, and views of the buckets for layers, the optimiser and
// checkpoints.
#include "base/error.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::parallel {
namespace {

// The same matrix in each of the flat tensors.
StateViews view_all(const StateViews& flat, int64_t offset, int64_t rows, int64_t cols, int64_t stride) {
  StateViews views = flat;
  for (Tensor* view : {&views.master, &views.gradient, &views.exp_avg, &views.exp_avg_sq}) {
    if (!*view) continue;
    *view = view->slice_cols({offset, offset + (rows - 1) * stride + cols});
    view->rows = rows;
    view->cols = cols;
    view->stride = stride;
  }
  return views;
}

}  // namespace

Handle ParameterStore::overlapped(Handle handle) const {
  if (!options_.overlap) handle.wait();
  return handle;
}

void ParameterStore::fetch(UnitId unit) {
  for (const int index : units_[unit].buckets) {
    Bucket& bucket = buckets_[index];
    ++bucket.holds;
    if (bucket.weights) continue;
    bucket.weights = device_.allocate(options_.compute_type, 1, bucket.size, Purpose::weights);
    device_.copy(bucket.updated_weights, bucket.weights.slice_cols(bucket.part));
    bucket.weights_ready = overlapped(bucket.replicas->shard->all_gather(bucket.weights));
  }
}

void ParameterStore::release(UnitId unit) {
  for (const int index : units_[unit].buckets) --buckets_[index].holds;
  if (keeps_whole_for_step()) return;
  for (const int index : units_[unit].buckets) drop_gathered_weights(buckets_[index]);
}

void ParameterStore::end_pass() {
  for (Bucket& bucket : buckets_) drop_gathered_weights(bucket);
}

void ParameterStore::drop_gathered_weights(Bucket& bucket) {
  if (bucket.zero < 3 || bucket.holds > 0) return;
  bucket.weights_ready.wait();
  bucket.weights = {};
}

void ParameterStore::publish_update() {
  settle();
  for (Bucket& bucket : buckets_) {
    if (bucket.zero == 1 || bucket.zero == 2) {
      bucket.weights_ready = overlapped(bucket.replicas->shard->all_gather(bucket.weights));
    }
  }
}

// The owner's part reaches its copies as a sum with zeros, in integers so that no bit changes.
void ParameterStore::spread(Tensor StateViews::* section) {
  for (const Bucket& bucket : buckets_) {
    const Tensor& held = bucket.state.*section;
    Tensor part = held.slice_cols(bucket.part.shifted(-bucket.updated.begin));
    if (!bucket.is_owner) device_.zero(part);
    part.dtype = DType::i32;
    if (bucket.twins != nullptr) bucket.twins->all_reduce(part).wait();
    for (Group* partners : bucket.partners) partners->all_reduce(part).wait();
    bucket.replicas->across->all_reduce(part).wait();
    if (bucket.zero == 0) bucket.replicas->shard->all_gather(held).wait();
  }
}

void ParameterStore::publish_master() {
  if (options_.compute_type != DType::fp32) {
    for (const Bucket& bucket : buckets_) device_.copy(bucket.state.master, bucket.updated_weights);
  }
  publish_update();
}

void ParameterStore::settle() {
  for (Bucket& bucket : buckets_) bucket.weights_ready.wait();
}

size_t ParameterStore::run_length(std::span<const ParameterId> ids) const {
  const auto apart = [&](ParameterId id) {
    return parameters_[id].leader != parameters_[ids.front()].leader;
  };
  return std::ranges::find_if(ids, apart) - ids.begin();
}

Tensor ParameterStore::view_of_run(const Tensor& whole, std::span<const ParameterId> run) const {
  WEFT_ASSERT(whole);
  const Parameter& first = parameters_[run.front()];
  Tensor flat = whole.slice_cols({first.place.begin, parameters_[run.back()].place.end});
  if (!first.spec.is_matrix()) return flat;
  int64_t rows = 0;
  for (const ParameterId id : run) rows += parameters_[id].local.rows;
  return flat.reshape(rows, first.local.cols);
}

std::vector<Tensor> ParameterStore::weights(std::span<const ParameterId> ids) {
  std::vector<Tensor> views;
  while (!ids.empty()) {
    const auto run = ids.first(run_length(ids));
    Bucket& bucket = buckets_[parameters_[run.front()].bucket];
    bucket.weights_ready.wait();
    views.push_back(view_of_run(bucket.weights, run));
    ids = ids.subspan(run.size());
  }
  return views;
}

std::vector<Segment> ParameterStore::segments() const {
  std::vector<Segment> result;
  for (const Bucket& bucket : buckets_) {
    // Padding is zero and stays zero, so a run may pass over it.
    for (size_t first = 0, last = 0; first < bucket.parameters.size(); first = last) {
      const bool decays = spec(bucket.parameters[first]).is_matrix();
      while (last < bucket.parameters.size() && spec(bucket.parameters[last]).is_matrix() == decays) ++last;
      const Range run{parameters_[bucket.parameters[first]].place.begin,
                      parameters_[bucket.parameters[last - 1]].place.end};
      const Range own = run.overlap(bucket.updated).shifted(-bucket.updated.begin);
      if (own.empty()) continue;
      const bool rounds = options_.compute_type != DType::fp32;
      result.push_back({view_all(bucket.state, own.begin, 1, own.size(), own.size()),
                        rounds ? bucket.updated_weights.slice_cols(own) : Tensor{}, decays});
    }
  }
  return result;
}

std::vector<Piece> ParameterStore::pieces(bool owned) {
  settle();  // In fp32 the master weights are what is being gathered.
  std::vector<Piece> result;
  for (const Bucket& bucket : buckets_) {
    if (owned && !bucket.is_owner) continue;
    for (const ParameterId id : bucket.parameters) {
      const Parameter& parameter = parameters_[id];
      const Range flat = parameter.place.overlap(owned ? bucket.part : bucket.updated);
      const int64_t stride = parameter.local.cols;
      for (const auto& [global, local] : parameter.local.patches(flat.shifted(-parameter.place.begin))) {
        const int64_t offset =
            parameter.place.begin - bucket.updated.begin + local.rows.begin * stride + local.cols.begin;
        result.push_back(
            {view_all(bucket.state, offset, local.rows.size(), local.cols.size(), stride), id, global});
      }
    }
  }
  return result;
}

}  // namespace weft::parallel
