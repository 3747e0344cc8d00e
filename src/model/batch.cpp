#include "model/batch.hpp"

#include <algorithm>
#include <numeric>

namespace weft {

DeviceBatch::DeviceBatch(Device& device, const MicroBatch& windows) : device_(&device) {
  for (const Window& window : windows) {
    size_t document = 0;
    for (int32_t offset = 0; offset < std::ssize(window.ids); ++offset) {
      if (document + 1 < window.document_starts.size() && window.document_starts[document + 1] == offset)
        ++document;
      ids_.host.push_back(window.ids[offset]);
      targets_.host.push_back(window.targets[offset]);
      positions_.host.push_back(offset - window.document_starts[document]);
      places_.host.insert(places_.host.end(), {window.sample, offset});
    }
  }
}

const Tensor& DeviceBatch::uploaded(Column& column, int64_t width) {
  if (!column.on_device) column.on_device = device_->indices(column.host, width);
  return column.on_device;
}

const Tensor& DeviceBatch::visible(int64_t window) {
  Tensor& table = visible_[window];
  if (table) return table;
  std::vector<int32_t> bounds;
  for (int32_t row = 0; row < tokens(); ++row) {
    const int32_t position = positions_.host[row];
    const auto earlier =
        static_cast<int32_t>(window > 0 ? std::min<int64_t>(position, window - 1) : position);
    bounds.insert(bounds.end(), {row - earlier, row + 1});
  }
  return table = device_->indices(bounds, 2);
}

SortedIds DeviceBatch::sorted(const Column& column, Range rows, int64_t left_out) const {
  std::vector<int32_t> ids(column.host.begin() + rows.begin, column.host.begin() + rows.end);
  std::replace(ids.begin(), ids.end(), static_cast<int32_t>(left_out), -1);
  std::vector<int32_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return ids[a] < ids[b]; });
  return {device_->indices(ids), device_->indices(order)};
}

}  // namespace weft
