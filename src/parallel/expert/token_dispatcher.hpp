// Taking tokens' rows to the ranks that hold their experts, and back, in memory that no routing can inflate.
//
// A rank's outgoing rows are sorted by expert. What a rank receives is ordered by expert too, and passes
// through a pool of fixed size: rows beyond it wait for a further round. Every rank knows all the counts, so
// all agree on the rounds. A round travels in parts, so that one part is multiplied while the next comes and
// the last goes back. A rank that holds all the experts moves nothing, and its host never learns the counts.
#pragma once

#include <functional>
#include <vector>

#include "parallel/tensor/parallel_context.hpp"

namespace weft::parallel {

// Some rows of a pool, and the `GroupedMatmul` offsets of this rank's experts within those.
struct PoolPart {
  Range rows;
  Tensor offsets;
};

class TokenDispatcher {
 public:
  // Rows at their tokens' rank, and the same at their experts'.
  struct Ends {
    Tensor sorted, pool;
  };
  struct Round {
    int index = 0;
    PoolPart whole;  // The pool's other rows are garbage.
    std::vector<PoolPart> parts;
  };

  // Collective. offsets: those of `SortByExpert`. Returns those of every expert rank, [ranks, experts + 1],
  // or nothing if there is just one. The host waits for them, while the device does what `meanwhile` queues.
  static std::vector<int32_t> share_offsets(const ParallelContext& context, const Tensor& offsets,
                                            const std::function<void()>& meanwhile);

  // `rows` is the last of `offsets`, and `shared` what `share_offsets` returned.
  TokenDispatcher(const ParallelContext& context, Tensor offsets, int64_t rows,
                  std::span<const int32_t> shared);

  // At least one. The pool's rows depend on the number of tokens alone. Unless the routing is skewed, one
  // round is enough.
  int rounds() const { return rounds_; }
  Round round(int index) const;
  // `sorted` with a new pool. On one rank the pool is `sorted` itself.
  Ends with_pool(const Tensor& sorted) const;

  // Collective, also for a rank with no rows. Dispatches `out`, has each part worked on, and combines `back`
  // if it is given. `meanwhile` runs while the last parts travel back.
  void round_trip(const Round& round, const Ends& out, const Ends& back,
                  const std::function<void(const PoolPart&)>& work,
                  const std::function<void()>& meanwhile = {}) const;

 private:
  // Rows for one expert that this rank sends, or receives, or keeps.
  struct Run {
    int sender = 0, holder = 0;
    Range arriving;  // Among all that the holder receives.
    int64_t first_sorted = 0;
  };

  int64_t add_runs_of(int holder, std::span<const int32_t> shared);
  Handle move(int round, size_t part, const Ends& ends, bool to_pool) const;
  // The part of some arriving rows that comes in this round, counted from the pool's start.
  Range in_round(Range arriving, int round) const {
    return arriving.shifted(-round * pool_rows_).overlap({0, pool_rows_});
  }

  const ParallelContext& context_;
  Group& group_;
  Tensor own_offsets_;
  int64_t pool_rows_;
  int rounds_ = 1;
  std::vector<std::vector<Run>> runs_;  // By part.
  // Among the rows that this rank receives, where each of its experts starts and the last ends. And each
  // part.
  std::vector<int64_t> expert_bounds_{0}, part_bounds_{0};
};

}  // namespace weft::parallel
