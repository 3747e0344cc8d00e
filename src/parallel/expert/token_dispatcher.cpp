#include "parallel/expert/token_dispatcher.hpp"

#include <numeric>

namespace weft::parallel {

TokenDispatcher::TokenDispatcher(Device& device, Group& group, std::vector<int64_t> counts)
    : device_(&device),
      group_(&group),
      counts_(std::move(counts)),
      experts_(std::ssize(counts_) / group.size()) {
  const int64_t total = std::reduce(counts_.begin(), counts_.end());
  // A quarter above an even share.
  pool_rows_ = std::min(total, ceil_div(5 * total, int64_t{4} * group.size()));
  for (int holder = 0; holder < group.size(); ++holder) {
    Range rows;
    for (int64_t expert = experts_of(holder).begin; expert < experts_of(holder).end; ++expert) {
      rows.begin = rows.end;
      for (int sender = 0; sender < group.size(); ++sender) rows.end += count(sender, expert);
      arriving_.push_back(rows);
    }
    if (rows.end > 0) rounds_ = std::max(rounds_, static_cast<int>(ceil_div(rows.end, pool_rows_)));
  }
}

std::vector<int32_t> TokenDispatcher::offsets_in_pool(int round) const {
  std::vector<int32_t> offsets{0};
  const Range own = experts_of(group_->rank());
  for (int64_t expert = own.begin; expert < own.end; ++expert)
    offsets.push_back(offsets.back() + static_cast<int32_t>(in_round(arriving_[expert], round).size()));
  return offsets;
}

Tensor TokenDispatcher::dispatch(int round, const Tensor& sorted) const {
  Tensor pool = pool_for(sorted);
  move(round, sorted, pool, true);
  return pool;
}

void TokenDispatcher::combine(int round, const Tensor& pool, const Tensor& sorted) const {
  move(round, sorted, pool, false);
}

// One transfer for each sender and expert, so that rows land where the GEMMs want them.
void TokenDispatcher::move(int round, const Tensor& sorted, const Tensor& pool, bool to_pool) const {
  if (group_->size() == 1) return;
  const int rank = group_->rank();
  std::vector<Transfer> of_sorted;
  std::vector<Transfer> of_pool;
  int64_t first_sorted = 0;
  for (int64_t expert = 0; expert < experts_; first_sorted += count(rank, expert++)) {
    const auto holder = static_cast<int>(expert / experts_of(0).size());
    Range arriving{0, arriving_[expert].begin};
    for (int sender = 0; sender < group_->size(); ++sender) {
      arriving = {arriving.end, arriving.end + count(sender, expert)};
      const Range pooled = in_round(arriving, round);
      if (pooled.empty() || (sender != rank && holder != rank)) continue;
      const auto own_rows = [&] {
        return sorted.slice_rows(pooled.shifted(round * pool_rows_ - arriving.begin + first_sorted));
      };
      if (holder != rank) {
        of_sorted.push_back({own_rows(), holder});
      } else if (sender != rank) {
        of_pool.push_back({pool.slice_rows(pooled), sender});
      } else if (to_pool) {
        device_->copy(own_rows(), pool.slice_rows(pooled));
      } else {
        device_->copy(pool.slice_rows(pooled), own_rows());
      }
    }
  }
  (to_pool ? group_->exchange(of_sorted, of_pool) : group_->exchange(of_pool, of_sorted)).wait();
}

}  // namespace weft::parallel
