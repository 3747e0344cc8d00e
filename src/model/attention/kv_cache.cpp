#include "model/attention/kv_cache.hpp"

#include <algorithm>

namespace weft::model {

void KvCache::extend(int64_t count) {
  WEFT_ASSERT(tokens() + count <= most_tokens_);
  fresh_ = Range{0, count}.shifted(tokens());
  visible_.clear();
}

Tensor KvCache::carried(int layer, int number, DType dtype, int64_t rows, int64_t cols) {
  Tensor& kept = carried_[{layer, number}];
  if (fresh_.begin == 0) kept = device_->zeros(dtype, rows, cols);
  return kept;
}

void KvCache::make_room(Tensor& kept, const AttentionInputs& in) {
  if (kept.rows >= fresh_.end) return;
  const Tensor larger =
      device_->allocate(in.k.dtype, std::min(2 * fresh_.end, most_tokens_), in.k.cols + in.v.cols);
  const Range earlier{0, fresh_.begin};
  if (!earlier.empty()) device_->copy(kept.slice_rows(earlier), larger.slice_rows(earlier));
  kept = larger;
}

void KvCache::forward(int layer, const Attention& call, int64_t sliding_window) {
  Tensor& kept = layers_[layer];
  make_room(kept, call.in);
  const Range keys{0, call.in.k.cols};
  const Range values{keys.end, kept.cols};
  device_->copy(call.in.k, kept.slice({fresh_, keys}));
  device_->copy(call.in.v, kept.slice({fresh_, values}));

  const auto first_seen = [&](int64_t position) {
    return sliding_window > 0 ? std::max<int64_t>(0, position + 1 - sliding_window) : 0;
  };
  const Range seen{first_seen(fresh_.begin), fresh_.end};
  Tensor& visible = visible_[sliding_window];
  if (!visible) {
    std::vector<int32_t> bounds;
    for (int64_t position = fresh_.begin; position < fresh_.end; ++position) {
      bounds.push_back(static_cast<int32_t>(first_seen(position) - seen.begin));
      bounds.push_back(static_cast<int32_t>(position + 1 - seen.begin));
    }
    visible = device_->indices(bounds, 2);
  }
  Attention cached = call;
  cached.in.k = kept.slice({seen, keys});
  cached.in.v = kept.slice({seen, values});
  cached.in.visible = visible;
  device_->attention(cached);
}

}  // namespace weft::model
