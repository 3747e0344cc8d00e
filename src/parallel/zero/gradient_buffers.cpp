#include "parallel/zero/gradient_buffers.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace weft::parallel {
namespace {

// Enough to keep the network busy during the next layer's backward pass. At stages 2 and 3 each one holds a
// whole bucket.
constexpr size_t kReductionsInFlight = 2;

// Each twin's gradient is summed by another group of replicas, and NCCL may round otherwise in each.
bool twins_may_differ(const Bucket& bucket, const StoreOptions& options) {
  return bucket.twins != nullptr && !options.exact &&
         bucket.replicas->shard->size() * bucket.replicas->across->size() > 2;
}

}  // namespace

GradientBuffers::GradientBuffers(Device& device, const ParameterRegistry& parameters, const Buckets& buckets,
                                 const StoreOptions& options)
    : device_(device),
      parameters_(parameters),
      buckets_(buckets),
      options_(options),
      sums_(buckets.size()),
      reduced_(buckets.size()),
      wholes_(buckets.size()),
      written_(parameters.parameter_count()),
      summed_(written_) {
  if (options.exact) fixed_point_.emplace(device);
  const auto zeros = [&](DType dtype, int64_t size) {
    return device.zeros(dtype, 1, size, Purpose::gradients);
  };
  for (int i = 0; i < buckets.size(); ++i) {
    const Bucket& bucket = buckets[i];
    if (bucket.frozen) continue;
    trained_.push_back(i);
    if (bucket.zero < 2) wholes_[i].gradient = zeros(sum_type(), bucket.size);
    sums_[i] =
        bucket.zero < 2 ? wholes_[i].gradient.slice_cols(bucket.held) : zeros(sum_type(), bucket.held.size());
    reduced_[i] = fixed_point_ ? zeros(DType::fp32, bucket.held.size()) : sums_[i];
  }
}

// At stage 0, the gradient is final as soon as its shard group has reduced it.
bool GradientBuffers::gathers_at_once(const Bucket& bucket) const {
  return !fixed_point_ && bucket.partners.empty() && !twins_may_differ(bucket, options_) &&
         bucket.replicas->across->size() == 1;
}

void GradientBuffers::begin_step(int micro_batches) {
  WEFT_ASSERT(reductions_.empty());
  written_.assign(written_.size(), false);
  for (const int i : trained_) {
    wholes_[i].uses_left = buckets_[i].users * micro_batches;
    wholes_[i].has_sum = false;
  }
}

const Tensor& GradientBuffers::open(int bucket) {
  Tensor& gradient = wholes_[bucket].gradient;
  if (gradient) return gradient;
  // Never two whole copies of one bucket: it may be the embedding.
  while (std::ranges::count(reductions_, bucket, &Reduction::bucket) > 0) retire_oldest_reduction();
  return gradient = device_.allocate(sum_type(), 1, buckets_[bucket].size, Purpose::gradients);
}

const Tensor& GradientBuffers::open_term(int bucket) {
  Tensor& term = wholes_[bucket].term;
  if (!term) term = device_.allocate(DType::fp32, 1, buckets_[bucket].size, Purpose::gradients);
  return term;
}

std::vector<Gradient> GradientBuffers::of(std::span<const ParameterId> ids) {
  const auto is_matrix = [&](ParameterId id) { return parameters_.spec(id).is_matrix(); };
  std::vector<Gradient> views;
  for (const Joined& joined : buckets_.joined(ids)) {
    const Bucket& bucket = buckets_[joined.bucket];
    if (bucket.frozen) {
      views.push_back({Tensor::borrow(nullptr, DType::fp32, joined.rows, joined.cols), false});
      continue;
    }
    const Tensor& whole = fixed_point_ ? open_term(joined.bucket) : open(joined.bucket);
    const ParameterId first = joined.ids.front();
    // Vectors are only ever added to. They lie together at the bucket's end, and are cleared together.
    if (!is_matrix(first) && !written_[first]) {
      const auto vectors = std::ranges::partition_point(bucket.parameters, is_matrix);
      device_.zero(whole.slice_cols({buckets_.place_of(*vectors).begin, bucket.size}));
      std::for_each(vectors, bucket.parameters.end(), [&](ParameterId id) { written_[id] = true; });
    }
    views.push_back({joined.in(whole), written_[first]});
    for (const ParameterId id : joined.ids) written_[id] = true;
  }
  return views;
}

Tensor GradientBuffers::to_add_to(const Gradient& gradient) {
  if (!gradient.written) device_.zero(gradient.values);
  return gradient.values;
}

void GradientBuffers::end_term(UnitId unit) {
  if (!fixed_point_) return;
  for (const int i : buckets_.used_by(unit)) {
    const Tensor term = std::exchange(wholes_[i].term, {});
    if (!term) continue;
    const Tensor sums = open(i);
    // One call for each run of parameters that lie end to end, and are alike in having a sum yet.
    Range run;
    bool adds = false;
    const auto end_run = [&] {
      if (!run.empty()) fixed_point_->add(term.slice_cols(run), sums.slice_cols(run), !adds);
    };
    for (const ParameterId id : buckets_[i].parameters) {
      if (!written_[id]) continue;
      const Range place = buckets_.place_of(id);
      if (place.begin != run.end || summed_[id] != adds) {
        end_run();
        run.begin = place.begin;
        adds = summed_[id];
      }
      run.end = place.end;
      written_[id] = false;
      summed_[id] = true;
    }
    end_run();
  }
}

void GradientBuffers::finish_unit(UnitId unit) {
  end_term(unit);
  for (const int i : buckets_.used_by(unit)) {
    const Bucket& bucket = buckets_[i];
    if (bucket.frozen) continue;
    const int uses_left = --wholes_[i].uses_left;
    const bool each_micro_batch = bucket.zero >= 2 && !buckets_.stay_whole_for_step();
    if (uses_left == 0 || (each_micro_batch && uses_left % bucket.users == 0)) start_reduction(i);
  }
}

void GradientBuffers::start_reduction(int index) {
  const Bucket& bucket = buckets_[index];
  Whole& whole = wholes_[index];
  const Tensor gradient = open(index);
  // Padding, and parameters that no layer reached.
  int64_t defined = 0;
  const auto zero_up_to = [&](int64_t end) {
    if (defined < end) device_.zero(gradient.slice_cols({defined, end}));
  };
  std::vector<bool>& has_values = fixed_point_ ? summed_ : written_;
  for (const ParameterId id : bucket.parameters) {
    if (!has_values[id]) continue;
    has_values[id] = false;
    zero_up_to(buckets_.place_of(id).begin);
    defined = buckets_.place_of(id).end;
  }
  zero_up_to(bucket.size);

  Group& group = *bucket.replicas->shard;
  reductions_.push_back(
      {index, gradient, options_.overlapped(group.reduce_scatter(gradient)), whole.uses_left == 0});
  if (bucket.zero >= 2) whole.gradient = {};
  if (bucket.zero == 0 && gathers_at_once(bucket))
    whole.ready = options_.overlapped(group.all_gather(gradient));
  if (bucket.zero >= 2 || bucket.replicas->across->size() > 1) {
    while (reductions_.size() > kReductionsInFlight) retire_oldest_reduction();
  }
}

void GradientBuffers::retire_oldest_reduction() {
  auto& [index, gradient, handle, last] = reductions_.front();
  const Bucket& bucket = buckets_[index];
  handle.wait();
  const Tensor sum = bucket.shard_of(sums_[index]);
  if (bucket.zero >= 2) {
    const bool adds = std::exchange(wholes_[index].has_sum, true);
    const Tensor part = gradient.slice_cols(bucket.shard);
    fixed_point_ ? fixed_point_->add(part, sum, !adds)
                 : device_.bias_dropout_add({.x = part, .y = sum, .addend = adds ? sum : Tensor{}});
  }
  if (Group& across = *bucket.replicas->across; last && across.size() > 1)
    wholes_[index].ready = options_.overlapped(across.all_reduce(sum));
  reductions_.pop_front();
}

// Sums between partners come after those over the replicas. Partners then add the very same numbers, so their
// copies of a weight never drift apart. Nor do those of twins, which all take the first one's sum.
void GradientBuffers::finish_step() {
  while (!reductions_.empty()) retire_oldest_reduction();
  for (const int i : trained_) {
    const Bucket& bucket = buckets_[i];
    const Tensor sum = bucket.shard_of(sums_[i]);
    WEFT_ASSERT(wholes_[i].uses_left == 0);
    wholes_[i].ready.wait();
    if (twins_may_differ(bucket, options_)) {
      if (bucket.twins->rank() > 0) device_.zero(sum);
      bucket.twins->all_reduce(sum).wait();
    }
    for (Group* partners : bucket.partners) partners->all_reduce(sum).wait();
  }
  for (const int i : trained_) {
    const Bucket& bucket = buckets_[i];
    for (const ParameterId id : bucket.parameters) {
      const Range own = buckets_.place_of(id).overlap(bucket.held).shifted(-bucket.held.begin);
      if (parameters_.spec(id).frozen && !own.empty()) device_.zero(sums_[i].slice_cols(own));
    }
    if (fixed_point_)
      fixed_point_->read(bucket.shard_of(sums_[i]), bucket.shard_of(reduced_[i]), bucket.is_owner);
    if (bucket.zero == 0 && !gathers_at_once(bucket)) bucket.replicas->shard->all_gather(reduced_[i]).wait();
  }
}

void GradientBuffers::add_squares(const Tensor& total) {
  SumSquares call{.total = total};
  for (const int i : trained_) {
    if (buckets_[i].is_owner) call.slices.push_back(buckets_[i].shard_of(reduced_[i]));
  }
  device_.add_squares(call);
}

}  // namespace weft::parallel
