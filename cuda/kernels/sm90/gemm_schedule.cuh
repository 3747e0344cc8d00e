// Which tile a ticket stands for. Tickets run through one segment after another: the experts of a grouped
// GEMM, or the parts of a split sum. A tile's bits do not depend on who draws it.
#pragma once

#include "core/hopper_plan.hpp"
#include "cuda/kernels/sm90/threads.cuh"

namespace weft::cuda::sm90 {

constexpr unsigned kBand = 8;  // In tiles.

struct GemmSchedule {
  int m, col_tiles, tile_cols;
  int steps, part_steps;
  int segments;
  const int* offsets;
  unsigned* counters;  // Tickets drawn, and pairs that have finished.
};

// What the consumers know of a tile.
struct GemmTile {
  int row, col, row_end;
  int segment;
  int steps;  // 0 after the last tile.
};

struct Work {
  GemmTile tile;
  int first_step_depth;
  int a_plane, b_plane;
};

// What a grouped GEMM's offsets cut.
enum class Ragged : uint8_t {
  rows,
  depth,
  padded_depth,  // Of FP8's transposed copies.
};

// Tickets only grow, so the search goes on from where it stopped.
template <Ragged Cut, int StepDepth>
class Cursor {
 public:
  WEFT_DEVICE Work find(const GemmSchedule& all, int ticket) {
    for (; segment_ < all.segments; ++segment_) {
      Work work{.tile = {.row = 0, .row_end = all.m, .segment = segment_}};
      if (all.offsets != nullptr && Cut == Ragged::rows) {
        work.tile.row = all.offsets[segment_];
        work.tile.row_end = all.offsets[segment_ + 1];
        work.b_plane = segment_;
      }
      const int row_tiles = ceil_div(work.tile.row_end - work.tile.row, hopper::kGemmTileRows);
      if (ticket - first_ticket_ < row_tiles * all.col_tiles) {
        place(all, ticket - first_ticket_, row_tiles, work.tile);
        set_depth(all, work);
        return work;
      }
      first_ticket_ += row_tiles * all.col_tiles;
    }
    return {};
  }

 private:
  // Tiles go down a band before they go across, so that those which run together share operands in L2. Bands
  // are equally high, since a thin last one would read all of b for little work.
  static WEFT_DEVICE void place(const GemmSchedule& all, unsigned index, unsigned row_tiles, GemmTile& tile) {
    const unsigned bands = max(1U, (row_tiles + kBand / 2) / kBand);
    const unsigned full_height = (row_tiles + bands - 1) / bands;
    const unsigned band = index / (full_height * all.col_tiles);
    const unsigned top = band * full_height, height = min(full_height, row_tiles - top);
    const unsigned in_band = index - top * all.col_tiles, across = in_band / height;
    tile.row += (top + in_band % height) * hopper::kGemmTileRows;
    tile.col = (band % 2 == 0 ? across : all.col_tiles - 1 - across) * all.tile_cols;
  }

  // Negative depths load as zeros. An empty sum takes one step there, and needs no code of its own.
  WEFT_DEVICE void set_depth(const GemmSchedule& all, Work& work) const {
    if (all.offsets != nullptr && Cut == Ragged::padded_depth) {
      const int first = all.offsets[segment_];
      work.tile.steps = max(1, ceil_div(all.offsets[segment_ + 1] - first, StepDepth));
      work.first_step_depth = fp8_expert_start(first, segment_);
    } else if (all.offsets != nullptr && Cut == Ragged::depth) {
      // The steps end with the expert's last row; plane p of these maps begins at row p.
      work.a_plane = work.b_plane = all.offsets[segment_];
      const int depth = all.offsets[segment_ + 1] - work.a_plane;
      work.tile.steps = max(1, ceil_div(depth, StepDepth));
      work.first_step_depth = depth - work.tile.steps * StepDepth;
    } else {
      const int first = all.offsets != nullptr ? 0 : segment_ * all.part_steps;
      work.tile.steps = max(1, min(all.part_steps, all.steps - first));
      work.first_step_depth = (all.steps == 0 ? -1 : first) * StepDepth;
    }
  }

  int segment_ = 0, first_ticket_ = 0;
};

}  // namespace weft::cuda::sm90
