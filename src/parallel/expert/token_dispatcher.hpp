// Taking tokens' rows to the ranks that hold their experts, and back, in memory that no routing can inflate.
//
// A rank's outgoing rows are sorted by expert. What a rank receives is ordered by expert and then by sender,
// and passes through a pool of fixed size: rows beyond it wait for a further round. Every rank knows all the
// counts, so all agree on the rounds.
#pragma once

#include <vector>

#include "core/device.hpp"
#include "core/group.hpp"

namespace weft::parallel {

class TokenDispatcher {
 public:
  // counts: [ranks, experts], the rows that each rank has for each expert. Each rank holds a run of experts.
  TokenDispatcher(Device& device, Group& group, std::vector<int64_t> counts);

  // At least one.
  int rounds() const { return rounds_; }
  // Where the rows of each of this rank's experts start in the pool, and where the last one's end.
  std::vector<int32_t> offsets_in_pool(int round) const;
  // The pool's rows depend on the number of tokens alone. Unless the routing is skewed, one round is enough.
  Tensor new_pool(DType dtype, int64_t width) const { return device_->allocate(dtype, pool_rows_, width); }
  // A pool from which `collect` fills `sorted`. On one rank that is `sorted` itself.
  Tensor pool_for(const Tensor& sorted) const {
    return group_->size() == 1 ? sorted : new_pool(sorted.dtype, sorted.cols);
  }

  // sorted: [this rank's rows, width]. Both are collective, also for a rank with no rows.
  Tensor dispatch(int round, const Tensor& sorted) const;
  void combine(int round, const Tensor& pool, const Tensor& sorted) const;

 private:
  void move(int round, const Tensor& sorted, const Tensor& pool, bool to_pool) const;
  int64_t count(int rank, int64_t expert) const { return counts_[rank * experts_ + expert]; }
  Range experts_of(int rank) const { return part_of(experts_, group_->size(), rank); }
  // The part of a run of arriving rows that comes in this round, counted from the pool's start.
  Range in_round(Range arriving, int round) const {
    return arriving.shifted(-round * pool_rows_).overlap({0, pool_rows_});
  }

  Device* device_;
  Group* group_;
  std::vector<int64_t> counts_;
  int64_t experts_;
  int64_t pool_rows_;
  std::vector<Range> arriving_;  // For each expert, its rows among all that its rank receives.
  int rounds_ = 1;
};

}  // namespace weft::parallel
