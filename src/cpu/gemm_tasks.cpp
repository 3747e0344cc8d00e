#include "cpu/gemm_tasks.hpp"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <numeric>

namespace weft::cpu {
namespace {

constexpr int64_t kTaskMultiplies = int64_t{1} << 18;  // The least that is worth another thread.

struct Grid {
  Tiling tiling;
  int64_t strips = 0, panels = 0;  // Tiles down and across.
  int64_t row_parts = 1, col_parts = 1;

  int64_t tasks() const { return row_parts * col_parts; }

  // Fetching and packing b costs about as much as 24 more rows, and a as much as 12 more columns.
  int64_t cost(int64_t threads) const {
    return ceil_div(tasks(), threads) * (ceil_div(strips, row_parts) * tiling.tile_rows + 24) *
           (ceil_div(panels, col_parts) * tiling.tile_cols + 12);
  }

  Box box(int64_t task, const Tensor& c) const {
    const Range down = part_of(strips, row_parts, task % row_parts);
    const Range across = part_of(panels, col_parts, task / row_parts);
    return {{down.begin * tiling.tile_rows, std::min(c.rows, down.end * tiling.tile_rows)},
            {across.begin * tiling.tile_cols, std::min(c.cols, across.end * tiling.tile_cols)}};
  }
};

void cut_gemm(const Matmul& call, const Tiling& tiling, int64_t threads, std::vector<GemmTask>& tasks) {
  Grid best{.tiling = tiling,
            .strips = ceil_div(call.c.rows, tiling.tile_rows),
            .panels = ceil_div(call.c.cols, tiling.tile_cols),
            .col_parts = ceil_div(call.c.cols, tiling.block_cols)};
  const int64_t multiplies = best.strips * tiling.tile_rows * call.c.cols * call.depth();
  threads = std::clamp<int64_t>(multiplies / kTaskMultiplies, 1, threads);
  const int64_t most_parts = std::min(best.panels, best.col_parts + threads - 1);
  for (Grid grid = best; grid.col_parts <= most_parts; ++grid.col_parts) {
    // Either one task for each thread at most, or the same number for all.
    for (const int64_t row_parts : {threads / grid.col_parts, threads / std::gcd(threads, grid.col_parts)}) {
      grid.row_parts = std::clamp<int64_t>(row_parts, 1, grid.strips);
      if (grid.cost(threads) < best.cost(threads)) best = grid;
    }
  }
  for (int64_t index = 0; index < best.tasks(); ++index) tasks.push_back({&call, best.box(index, call.c)});
}

// In multiplications, with the moving of each matrix counted as some more. Zero if there is nothing to do, as
// for the wgrad of an expert without tokens.
int64_t cost_of(const Matmul& call) {
  const bool keeps_c = call.depth() == 0 && call.addend.data == call.c.data && !call.bias && !call.activated;
  if (call.c.size() == 0 || keeps_c) return 0;
  return (call.c.rows + 24) * (call.c.cols + 12) * (call.depth() + 24);
}

}  // namespace

int64_t DepthBlocks::count(const Matmul& call) const {
  return std::max<int64_t>(ceil_div(call.depth(), longest), 1);
}

Range DepthBlocks::at(const Matmul& call, int64_t block) const {
  const int64_t step = round_up(ceil_div(call.depth(), count(call)), multiple);
  return Range{block * step, (block + 1) * step}.overlap({0, call.depth()});
}

BoxOfB DepthBlocks::b_after(const GemmTask& task, int64_t block, const GemmTask& next) const {
  const bool last = block + 1 == count(*task.call);
  const auto& [call, box] = last ? next : task;
  if (call == nullptr) return {&task.call->b, {}};
  const Range depth = at(*call, last ? 0 : block + 1);
  return {&call->b, call->transpose_b ? Box{box.cols, depth} : Box{depth, box.cols}};
}

int64_t block_cols_for(int64_t column_bytes) {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  const int64_t cache_bytes = 0;
#endif
  return std::clamp<int64_t>(round_up(cache_bytes / 2 / column_bytes, 64), 192, 512);
}

// Cutting a GEMM packs its operands more than once, so one is cut only as far as keeps the threads level.
// The costliest go first, which leaves small ones to fill the gaps at the end.
std::vector<GemmTask> cut_gemms(std::span<const Matmul> calls, const Tiling& tiling, int64_t threads) {
  std::vector<const Matmul*> order;
  int64_t remaining = 0;
  for (const Matmul& call : calls) {
    if (cost_of(call) > 0) order.push_back(&call);
    remaining += cost_of(call);
  }
  std::ranges::sort(order, std::greater(), [](const Matmul* call) { return cost_of(*call); });

  std::vector<GemmTask> tasks;
  for (const Matmul* call : order) {
    // Aims at tasks of half a thread's share of what remains.
    cut_gemm(*call, tiling, std::min(threads, ceil_div(2 * threads * cost_of(*call), remaining)), tasks);
    remaining -= cost_of(*call);
  }
  return tasks;
}

}  // namespace weft::cpu
