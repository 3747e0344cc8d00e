#include "parallel/zero/weight_buffers.hpp"

#include "base/error.hpp"

namespace weft::parallel {

WeightBuffers::WeightBuffers(Device& device, Device* host, const ParameterRegistry& parameters,
                             const Buckets& buckets, const StoreOptions& options)
    : device_(device),
      host_(host),
      parameters_(parameters),
      buckets_(buckets),
      options_(options),
      wholes_(buckets.size()) {
  for (int i = 0; i < buckets.size(); ++i) {
    const Bucket& bucket = buckets[i];
    const DType type = bucket.packed ? DType::i32 : bucket.holds_buffers ? DType::fp32 : options.compute_type;
    if (bucket.zero < 3) wholes_[i].weights = device.zeros(type, 1, bucket.size, Purpose::weights);
    held_.push_back(bucket.zero < 3 ? wholes_[i].weights.slice_cols(bucket.held)
                                    : device.zeros(type, 1, bucket.held.size(), Purpose::weights));
    masters_.push_back(bucket.packed ? Tensor{} : held_[i]);
    if (!bucket.frozen && (type != DType::fp32 || host != nullptr))
      masters_[i] =
          (host != nullptr ? *host : device).zeros(DType::fp32, 1, bucket.held.size(), Purpose::optimizer);
    if (bucket.zero < 3) add_fp8_copies(i);
  }
}

void WeightBuffers::add_fp8_copies(int bucket) {
  Whole& whole = wholes_[bucket];
  if (options_.fp8) whole.fp8 = {device_, parameters_, buckets_, bucket, whole.weights, options_.trains};
}

void WeightBuffers::gather(int bucket) {
  Whole& whole = wholes_[bucket];
  whole.ready = options_.overlapped(buckets_[bucket].replicas->shard->all_gather(whole.weights));
}

void WeightBuffers::fetch(UnitId unit) {
  for (const int i : buckets_.used_by(unit)) {
    Whole& whole = wholes_[i];
    ++whole.holds;
    if (whole.weights) continue;
    whole.weights = device_.allocate(held_[i].dtype, 1, buckets_[i].size, Purpose::weights);
    device_.copy(held_[i], whole.weights.slice_cols(buckets_[i].shard));
    gather(i);
    add_fp8_copies(i);
  }
}

void WeightBuffers::release(UnitId unit) {
  for (const int i : buckets_.used_by(unit)) {
    --wholes_[i].holds;
    if (!buckets_.stay_whole_for_step()) drop_gathered(i);
  }
}

void WeightBuffers::end_pass() {
  for (int i = 0; i < buckets_.size(); ++i) drop_gathered(i);
}

void WeightBuffers::drop_gathered(int bucket) {
  Whole& whole = wholes_[bucket];
  if (buckets_[bucket].zero < 3 || whole.holds > 0) return;
  whole.ready.wait();
  whole.weights = {};
  whole.fp8 = {};
}

std::vector<Tensor> WeightBuffers::of(std::span<const ParameterId> ids) {
  std::vector<Tensor> views;
  for (const Joined& joined : buckets_.joined(ids)) {
    Whole& whole = wholes_[joined.bucket];
    WEFT_ASSERT(whole.weights);
    whole.ready.wait();
    views.push_back(joined.in(whole.weights));
  }
  return views;
}

const Fp8Matrix& WeightBuffers::in_fp8(std::span<const ParameterId> ids, bool for_dgrad) {
  const int bucket = buckets_.joined(ids.first(1)).front().bucket;
  wholes_[bucket].ready.wait();
  const bool stays = buckets_[bucket].zero < 3 || buckets_.stay_whole_for_step();
  return wholes_[bucket].fp8.of(device_, ids.front(), for_dgrad, stays);
}

// In fp32 they are what is being gathered, and a rank whose micro-batches were empty may not have waited yet.
const BucketTensors& WeightBuffers::masters() {
  settle();
  return masters_;
}

void WeightBuffers::publish_update() {
  settle();
  for (int i = 0; i < buckets_.size(); ++i) {
    if (!buckets_[i].frozen) wholes_[i].fp8.mark_stale();
    if (buckets_[i].zero == 1 || buckets_[i].zero == 2) gather(i);
  }
}

void WeightBuffers::publish_masters() {
  for (int i = 0; i < buckets_.size(); ++i) {
    if (host_ != nullptr && !buckets_[i].frozen) {
      for (const Box& box : cut_into_pieces({{0, 1}, {0, held_[i].cols}})) {
        const Tensor rounded = host_->allocate(held_[i].dtype, 1, box.size(), Purpose::workspace);
        host_->copy(masters_[i].slice(box), rounded);
        device_.upload(rounded.data, held_[i].slice(box));
      }
    } else if (masters_[i] && masters_[i].dtype != held_[i].dtype) {
      device_.copy(masters_[i], held_[i]);
    }
    wholes_[i].fp8.mark_stale();
  }
  publish_update();
}

void WeightBuffers::settle() {
  for (Whole& whole : wholes_) whole.ready.wait();
}

Tensor as_fp32(Device& device, const Tensor& view) {
  if (view.dtype == DType::fp32) return view;
  Tensor wide = device.allocate(DType::fp32, view.rows, view.cols, Purpose::workspace);
  device.copy(view, wide);
  return wide;
}

void fill_as_fp32(Device& device, const Tensor& view, const std::function<void(const Tensor&)>& fill) {
  const Tensor wide = as_fp32(device, view);
  fill(wide);
  if (wide.dtype != view.dtype) device.copy(wide, view);
}

}  // namespace weft::parallel
