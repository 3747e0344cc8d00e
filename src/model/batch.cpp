#include "model/batch.hpp"

#include <algorithm>
#include <numeric>

namespace weft::model {
namespace {

std::vector<parallel::Document> documents_of(const MicroBatch& sequences) {
  std::vector<parallel::Document> documents;
  for (const Sequence& sequence : sequences) {
    for (const int32_t start : sequence.document_starts) {
      if (start > 0) documents.back().offsets.end = start;
      documents.push_back({sequence.sample, {start, std::ssize(sequence.ids)}});
    }
  }
  return documents;
}

}  // namespace

DeviceBatch::DeviceBatch(Device& device, const parallel::Mesh& mesh, const MicroBatch& sequences,
                         int64_t first_position)
    : device_(&device), layout_(device, mesh, documents_of(sequences)) {
  const parallel::Zigzag& zigzag = layout_.zigzag();
  sequence_bounds_.host.resize(sequences.size() + 1);
  auto sequence = sequences.begin();
  for (const parallel::Zigzag::Chunk& chunk : layout_.chunks()) {
    const parallel::Document& document = zigzag.document(chunk);
    while (sequence->sample != document.sample) ++sequence;
    for (int64_t offset = chunk.offsets.begin; offset < chunk.offsets.end; ++offset) {
      ids_.host.push_back(sequence->ids[offset]);
      targets_.host.push_back(sequence->targets[offset]);
      positions_.host.push_back(static_cast<int32_t>(first_position + offset - document.offsets.begin));
    }
    document_numbers_.resize(tokens(), static_cast<int32_t>(chunk.document));
    sequence_bounds_.host[sequence - sequences.begin() + 1] = static_cast<int32_t>(tokens());
  }
}

const Tensor& DeviceBatch::uploaded(Column& column) {
  if (!column.on_device) column.on_device = device_->indices(column.host);
  return column.on_device;
}

SortedIds DeviceBatch::sorted(const Column& column, Range rows, int64_t left_out) const {
  std::vector<int32_t> ids(column.host.begin() + rows.begin, column.host.begin() + rows.end);
  std::replace(ids.begin(), ids.end(), static_cast<int32_t>(left_out), -1);
  std::vector<int32_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int32_t a, int32_t b) { return std::pair{ids[a], a} < std::pair{ids[b], b}; });
  ids.insert(ids.end(), order.begin(), order.end());  // One upload for both.
  const Tensor both = device_->indices(ids);
  return {both.slice_rows({0, rows.size()}), both.slice_rows({rows.size(), both.rows})};
}

}  // namespace weft::model
