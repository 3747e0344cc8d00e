// ParameterStore: gradients, from a layer's first write to their sum over all ranks.
#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::parallel {
namespace {

// Enough to keep the network busy during the next layer's backward pass. At stages 2 and 3 each one holds a
// whole bucket.
constexpr size_t kReductionsInFlight = 2;

}  // namespace

void ParameterStore::begin_step(int micro_batches) {
  WEFT_ASSERT(options_.trains && reductions_.empty());
  for (Parameter& parameter : parameters_) parameter.written = false;
  for (Bucket& bucket : buckets_) {
    bucket.uses_left = bucket.users * micro_batches;
    bucket.has_sum = false;
  }
}

void ParameterStore::open_gradient(Bucket& bucket) {
  WEFT_ASSERT(options_.trains);
  if (bucket.gradient) return;
  // Never two whole copies of one bucket: it may be the embedding.
  const auto same = [&](const Reduction& reduction) { return reduction.bucket == &bucket; };
  while (std::any_of(reductions_.begin(), reductions_.end(), same)) retire_oldest_reduction();
  bucket.gradient = device_.allocate(DType::fp32, 1, bucket.size, Purpose::gradients);
}

std::vector<Gradient> ParameterStore::gradients(std::span<const ParameterId> ids) {
  std::vector<Gradient> views;
  while (!ids.empty()) {
    const auto run = ids.first(run_length(ids));
    const Parameter& first = parameters_[run.front()];
    Bucket& bucket = buckets_[first.bucket];
    open_gradient(bucket);
    // Vectors are only ever added to. They lie together at the bucket's end, and are cleared together.
    if (!first.spec.is_matrix() && !first.written) {
      const auto vectors = std::ranges::partition_point(bucket.parameters,
                                                        [&](ParameterId id) { return spec(id).is_matrix(); });
      device_.zero(bucket.gradient.slice_cols({parameters_[*vectors].place.begin, bucket.size}));
      std::for_each(vectors, bucket.parameters.end(),
                    [&](ParameterId id) { parameters_[id].written = true; });
    }
    views.push_back({view_of_run(bucket.gradient, run), first.written});
    for (const ParameterId id : run) parameters_[id].written = true;
    ids = ids.subspan(run.size());
  }
  return views;
}

Tensor ParameterStore::gradient_to_add_to(const Gradient& gradient) {
  if (!gradient.written) device_.zero(gradient.values);
  return gradient.values;
}

void ParameterStore::finish_unit(UnitId unit) {
  for (const int index : units_[unit].buckets) {
    Bucket& bucket = buckets_[index];
    --bucket.uses_left;
    const bool each_micro_batch = bucket.zero >= 2 && !keeps_whole_for_step();
    if (bucket.uses_left == 0 || (each_micro_batch && bucket.uses_left % bucket.users == 0)) {
      start_reduction(bucket);
    }
  }
}

void ParameterStore::start_reduction(Bucket& bucket) {
  open_gradient(bucket);
  // Padding, and parameters that no layer reached.
  int64_t defined = 0;
  const auto zero_up_to = [&](int64_t end) {
    if (defined < end) device_.zero(bucket.gradient.slice_cols({defined, end}));
  };
  for (const ParameterId id : bucket.parameters) {
    Parameter& parameter = parameters_[id];
    if (!std::exchange(parameter.written, false)) continue;
    zero_up_to(parameter.place.begin);
    defined = parameter.place.end;
  }
  zero_up_to(bucket.size);

  Group& shard = *bucket.replicas->shard;
  reductions_.push_back(
      {&bucket, bucket.gradient, overlapped(shard.reduce_scatter(bucket.gradient)), bucket.uses_left == 0});
  if (bucket.zero >= 2) bucket.gradient = {};
  if (bucket.zero == 0 && bucket.summed_by_shard_group()) {
    bucket.gradient_ready = overlapped(shard.all_gather(bucket.gradient));
  }
  if (bucket.zero >= 2 || bucket.replicas->across->size() > 1) {
    while (reductions_.size() > kReductionsInFlight) retire_oldest_reduction();
  }
}

void ParameterStore::retire_oldest_reduction() {
  Reduction& reduction = reductions_.front();
  Bucket& bucket = *reduction.bucket;
  reduction.handle.wait();
  const Tensor sum = bucket.part_of_gradient();
  if (bucket.zero >= 2) {
    const bool adds = std::exchange(bucket.has_sum, true);
    device_.bias_dropout_add(
        {.x = reduction.gradient.slice_cols(bucket.part), .y = sum, .addend = adds ? sum : Tensor{}});
  }
  if (Group& across = *bucket.replicas->across; reduction.last && across.size() > 1) {
    bucket.gradient_ready = overlapped(across.all_reduce(sum));
  }
  reductions_.pop_front();
}

// Sums between partners come after those over the replicas. Partners then add the very same numbers, so their
// copies of a weight never drift apart. Nor do those of twins, which all take the first one's sum.
void ParameterStore::finish_gradients() {
  while (!reductions_.empty()) retire_oldest_reduction();
  for (Bucket& bucket : buckets_) {
    WEFT_ASSERT(bucket.uses_left == 0);
    bucket.gradient_ready.wait();
    if (bucket.twins_may_differ()) {
      if (bucket.twins->rank() > 0) device_.zero(bucket.part_of_gradient());
      bucket.twins->all_reduce(bucket.part_of_gradient()).wait();
    }
    for (Group* partners : bucket.partners) partners->all_reduce(bucket.part_of_gradient()).wait();
  }
  for (Bucket& bucket : buckets_) {
    if (bucket.zero == 0 && !bucket.summed_by_shard_group()) {
      bucket.replicas->shard->all_gather(bucket.gradient).wait();
    }
  }
}

void ParameterStore::add_gradient_squares(const Tensor& total) {
  for (const Bucket& bucket : buckets_) {
    if (bucket.is_owner) device_.add_squares({bucket.part_of_gradient(), total});
  }
}

}  // namespace weft::parallel
