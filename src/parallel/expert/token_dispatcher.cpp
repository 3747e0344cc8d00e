#include "parallel/expert/token_dispatcher.hpp"

#include <algorithm>

namespace weft::parallel {

std::vector<int32_t> TokenDispatcher::share_offsets(const ParallelContext& context, const Tensor& offsets,
                                                    const std::function<void()>& meanwhile) {
  Group& group = context.mesh.ep();
  if (group.size() == 1) {
    meanwhile();
    return {};
  }
  const Tensor all = context.device.allocate(DType::i32, group.size(), offsets.cols);
  context.device.copy(offsets, group.own_part(all));
  group.all_gather(all).wait();
  std::vector<int32_t> shared(all.size());
  context.device.download_while(all, shared.data(), meanwhile);
  return shared;
}

TokenDispatcher::TokenDispatcher(const ParallelContext& context, Tensor offsets, int64_t rows,
                                 std::span<const int32_t> shared)
    : context_(context), group_(context.mesh.ep()), own_offsets_(std::move(offsets)), pool_rows_(rows) {
  if (group_.size() == 1) return;
  int64_t total = 0;
  for (int rank = 1; rank <= group_.size(); ++rank) total += shared[rank * own_offsets_.cols - 1];
  // A quarter above an even share.
  pool_rows_ = std::min(total, ceil_div(5 * total, int64_t{4} * group_.size()));
  runs_.resize(context.device.hints().exchange_parts);
  for (int holder = 0; holder < group_.size(); ++holder) {
    if (const int64_t arriving = add_runs_of(holder, shared); arriving > 0)
      rounds_ = std::max(rounds_, static_cast<int>(ceil_div(arriving, pool_rows_)));
  }
}

// A part is some of the holder's experts. If it has too few, each sender's rows for an expert are cut into
// pieces, so that every part still uses all the links. Returns the rows that the holder receives.
int64_t TokenDispatcher::add_runs_of(int holder, std::span<const int32_t> shared) {
  const int64_t width = own_offsets_.cols, held = (width - 1) / group_.size();
  const int64_t parts = std::ssize(runs_), pieces = ceil_div(parts, held);
  const bool is_own = holder == group_.rank();
  Range arriving;
  for (int64_t part = 0; part < parts; ++part) {
    const Range own_pieces = part_of(held * pieces, parts, part);
    for (int64_t piece = own_pieces.begin; piece < own_pieces.end; ++piece) {
      for (int sender = 0; sender < group_.size(); ++sender) {
        const int32_t* bounds = &shared[sender * width + holder * held + piece / pieces];
        const Range rows = part_of(bounds[1] - bounds[0], pieces, piece % pieces).shifted(bounds[0]);
        arriving = {arriving.end, arriving.end + rows.size()};
        if (is_own || sender == group_.rank()) runs_[part].push_back({sender, holder, arriving, rows.begin});
      }
      if (is_own && (piece + 1) % pieces == 0) expert_bounds_.push_back(arriving.end);
    }
    if (is_own) part_bounds_.push_back(arriving.end);
  }
  return arriving.end;
}

TokenDispatcher::Round TokenDispatcher::round(int index) const {
  if (group_.size() == 1) {
    const PoolPart whole{{0, pool_rows_}, own_offsets_};
    return {index, whole, {whole}};
  }
  const auto in_pool = [&](int64_t bound) {
    return std::clamp<int64_t>(bound - index * pool_rows_, 0, pool_rows_);
  };
  std::vector<Range> ranges;
  ranges.reserve(runs_.size() + 1);
  for (size_t part = 0; part < runs_.size(); ++part)
    ranges.push_back({in_pool(part_bounds_[part]), in_pool(part_bounds_[part + 1])});
  ranges.push_back({0, ranges.back().end});
  std::vector<int32_t> offsets;  // One upload for all.
  for (const Range rows : ranges) {
    for (const int64_t bound : expert_bounds_)
      offsets.push_back(static_cast<int32_t>(std::clamp(in_pool(bound), rows.begin, rows.end) - rows.begin));
  }
  const Tensor all = context_.device.indices(offsets, std::ssize(expert_bounds_));
  Round round{index};
  for (int64_t i = 0; i < all.rows; ++i) round.parts.push_back({ranges[i], all.slice_rows({i, i + 1})});
  round.whole = round.parts.back();
  round.parts.pop_back();
  return round;
}

TokenDispatcher::Ends TokenDispatcher::with_pool(const Tensor& sorted) const {
  return {sorted,
          group_.size() == 1 ? sorted : context_.device.allocate(sorted.dtype, pool_rows_, sorted.cols)};
}

void TokenDispatcher::round_trip(const Round& round, const Ends& out, const Ends& back,
                                 const std::function<void(const PoolPart&)>& work,
                                 const std::function<void()>& meanwhile) const {
  std::vector<Handle> travelling(round.parts.size());
  for (size_t part = 0; part < travelling.size(); ++part)
    travelling[part] = move(round.index, part, out, true);
  for (size_t part = 0; part < travelling.size(); ++part) {
    travelling[part].wait();
    work(round.parts[part]);
    if (back.pool) travelling[part] = move(round.index, part, back, false);
  }
  if (meanwhile) meanwhile();
  for (Handle& handle : travelling) handle.wait();
}

// One transfer for each run, so that rows land where the GEMMs want them.
Handle TokenDispatcher::move(int round, size_t part, const Ends& ends, bool to_pool) const {
  if (group_.size() == 1) return {};
  std::vector<Transfer> of_sorted;
  std::vector<Transfer> of_pool;
  for (const auto& [sender, holder, arriving, first_sorted] : runs_[part]) {
    const Range pooled = in_round(arriving, round);
    if (pooled.empty()) continue;
    const Range own_rows = pooled.shifted(round * pool_rows_ - arriving.begin + first_sorted);
    if (holder != group_.rank()) {
      of_sorted.push_back({ends.sorted.slice_rows(own_rows), holder});
    } else if (sender != group_.rank()) {
      of_pool.push_back({ends.pool.slice_rows(pooled), sender});
    } else if (to_pool) {
      context_.device.copy(ends.sorted.slice_rows(own_rows), ends.pool.slice_rows(pooled));
    } else {
      context_.device.copy(ends.pool.slice_rows(pooled), ends.sorted.slice_rows(own_rows));
    }
  }
  return context_.overlapped(to_pool ? group_.exchange(of_sorted, of_pool)
                                     : group_.exchange(of_pool, of_sorted));
}

}  // namespace weft::parallel
