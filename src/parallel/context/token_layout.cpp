#include "parallel/context/token_layout.hpp"

namespace weft::parallel {
namespace {

bool sees_anything(const std::vector<int32_t>& bounds) {
  for (size_t i = 0; i < bounds.size(); i += 2) {
    if (bounds[i] < bounds[i + 1]) return true;
  }
  return false;
}

}  // namespace

std::vector<Zigzag::Chunk> TokenLayout::chunks() const {
  std::vector<Zigzag::Chunk> all = zigzag_.chunks(rank_ / ulysses_);
  Range own = rows_of(rank_);  // From the next chunk's first row.
  for (Zigzag::Chunk& chunk : all) {
    const Range whole = chunk.offsets;
    chunk.offsets = own.shifted(whole.begin).overlap(whole);
    own = own.shifted(-whole.size());
  }
  return all;
}

const Tensor& TokenLayout::places_of(int source) {
  Tensor& places = places_[source];
  if (!places) places = device_.indices(zigzag_.places(source), 2);
  return places;
}

const TokenLayout::TextOrder& TokenLayout::text_order() {
  if (text_order_.positions) return text_order_;
  std::vector<int32_t> positions, text_rows;
  std::vector<int64_t> shifts;  // From an offset in a sequence to a row of the text.
  for (const Document& document : zigzag_.documents()) {
    shifts.push_back(std::ssize(positions) - document.offsets.begin);
    for (int32_t position = 0; position < document.offsets.size(); ++position) positions.push_back(position);
  }
  std::vector<int32_t> rank_rows(positions.size());
  for (int rank = 0; rank < zigzag_.ranks(); ++rank) {
    for (const auto& [document, offsets] : zigzag_.chunks(rank)) {
      for (int64_t row = offsets.begin + shifts[document]; row < offsets.end + shifts[document]; ++row) {
        rank_rows[row] = static_cast<int32_t>(text_rows.size());
        text_rows.push_back(static_cast<int32_t>(row));
      }
    }
  }
  return text_order_ = {device_.indices(rank_rows), device_.indices(text_rows), device_.indices(positions)};
}

AttentionInputs TokenLayout::against(AttentionInputs in, int source, int64_t sliding_window) {
  const auto [entry, is_new] = visible_.try_emplace({source, sliding_window});
  if (is_new) {
    const std::vector<int32_t> bounds = zigzag_.visible(rank_ / ulysses_, source, sliding_window);
    if (sees_anything(bounds)) entry->second = device_.indices(bounds, 2);
  }
  in.visible = entry->second;
  if (in.visible && in.dropout.rate > 0) {
    in.query_places = places_of(rank_ / ulysses_);
    in.key_places = places_of(source);
  }
  return in;
}

void LocalAttention::forward(int /*layer*/, const Attention& call, int64_t sliding_window) {
  if (call.out.rows == 0) return;
  device_.attention({.in = layout_.against(call.in, 0, sliding_window), .out = call.out, .lse = call.lse});
}

void LocalAttention::backward(const AttentionBackward& call, int64_t sliding_window) {
  AttentionBackward masked = call;
  masked.in = layout_.against(call.in, 0, sliding_window);
  if (call.dq.rows > 0) device_.attention_backward(masked);
}

}  // namespace weft::parallel
