#include "parallel/context/head_exchange.hpp"

namespace weft::parallel {

Range HeadExchange::share_of(int rank, int64_t size) const {
  const Range heads = part_of(heads_, group_.size(), rank);
  return {heads.begin * (size / heads_), heads.end * (size / heads_)};
}

HeadExchange::ByHeads HeadExchange::allocate(const std::vector<Tensor>& parts, int rank,
                                             int64_t tokens) const {
  int64_t width = 0;
  for (const Tensor& part : parts) width += share_of(rank, part.cols).size();
  ByHeads room{.all = context_.activation(tokens, width)};
  Range columns;
  for (const Tensor& part : parts) {
    columns = Range{0, share_of(rank, part.cols).size()}.shifted(columns.end);
    room.parts.push_back(room.all.slice_cols(columns));
  }
  return room;
}

void HeadExchange::exchange(const std::vector<Tensor>& parts, const Tensor& by_rank, bool is_to_heads) const {
  Device& device = context_.device;
  std::vector<ByHeads> packed;
  const auto copy_parts = [&] {
    for (int rank = 0; rank < group_.size(); ++rank) {
      for (size_t i = 0; i < parts.size(); ++i) {
        const Tensor columns = parts[i].slice_cols(share_of(rank, parts[i].cols));
        is_to_heads ? device.copy(columns, packed[rank].parts[i])
                    : device.copy(packed[rank].parts[i], columns);
      }
    }
  };
  std::vector<Transfer> of_tokens, of_heads;
  Range rows, own_rows;
  for (int rank = 0; rank < group_.size(); ++rank) {
    packed.push_back(allocate(parts, rank, parts.front().rows));
    rows = Range{0, layout_.rows_of(rank).size()}.shifted(rows.end);
    if (rank == group_.rank()) {
      own_rows = rows;
      continue;
    }
    of_tokens.push_back({packed.back().all, rank});
    of_heads.push_back({by_rank.slice_rows(rows), rank});
  }
  if (is_to_heads) {
    copy_parts();
    device.copy(packed[group_.rank()].all, by_rank.slice_rows(own_rows));
    group_.exchange(of_tokens, of_heads).wait();
  } else {
    device.copy(by_rank.slice_rows(own_rows), packed[group_.rank()].all);
    group_.exchange(of_heads, of_tokens).wait();
    copy_parts();
  }
}

HeadExchange::ByHeads HeadExchange::room_for(const std::vector<Tensor>& parts) const {
  return group_.size() == 1 ? ByHeads{parts}
                            : allocate(parts, group_.rank(), layout_.text_order().positions.rows);
}

HeadExchange::ByHeads HeadExchange::to_heads(const std::vector<Tensor>& parts) const {
  ByHeads result = room_for(parts);
  if (group_.size() == 1) return result;
  const Tensor by_rank = context_.device.allocate_like(result.all);
  exchange(parts, by_rank, true);
  context_.device.lookup({.table = by_rank, .ids = layout_.text_order().rank_rows, .y = result.all});
  return result;
}

void HeadExchange::to_tokens(const ByHeads& from, const std::vector<Tensor>& parts) const {
  if (group_.size() == 1) return;
  const Tensor by_rank = context_.device.allocate_like(from.all);
  context_.device.lookup({.table = from.all, .ids = layout_.text_order().text_rows, .y = by_rank});
  exchange(parts, by_rank, false);
}

}  // namespace weft::parallel
