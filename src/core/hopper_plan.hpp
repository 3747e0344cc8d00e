// Which calls Hopper's kernels take, and how they cut the work: pure functions of the shapes and the card's
// size. The CUDA device goes by them, and so does the planner, in any build.
#pragma once

#include "core/ops/ops.hpp"

namespace weft::inline core::hopper {

constexpr int kArchitecture = 90;  // Their instructions exist on no other.

constexpr int kGemmTileRows = 256;   // Of a cluster of two blocks.
constexpr int kGemmStepBytes = 128;  // Of each row of an operand.

// A call with an activation is taken only if the kernel fuses that.
constexpr bool has_attention_for(int head_dim) { return head_dim == 64 || head_dim == 128; }

bool supports(const Matmul& call);
bool supports(const GroupedMatmul& call);
bool supports(const ScaledMatmul& call);
bool supports(const Attention& call);
bool supports(const AttentionBackward& call);

struct GemmPlan {
  int tile_cols = 256;
  int part_steps = 0;  // If not 0, the sum is split into parts of this many steps. The last may be shorter.
  int64_t parts = 1;
};

// `clusters` run at once.
GemmPlan plan_gemm(const Matmul& call, int clusters);
// Only a dense wgrad is split.
GemmPlan plan_gemm(const ScaledMatmul& call, int clusters);
// For the parts of a split sum, at most 64 MiB: fp32 [parts·m, n rounded up to 4].
int64_t workspace_bytes(const Matmul& call, const GemmPlan& plan);

constexpr int kAttentionKeys = 128;  // In a tile.
// In a tile of the backward pass, whose dQ is then 64 × 64 for each of two warpgroups.
constexpr int backward_queries(int head_dim) { return 2 * 64 * 64 / head_dim; }

// Few keys in few heads would leave multiprocessors idle, so the backward pass cuts the query heads of a
// group into parts, each with its own sums of dK and dV. The bits of those therefore depend on the card's
// size.
int attention_parts(const AttentionInputs& in, int multiprocessors);
// About an fp32 dQ, plus an fp32 dK and dV for each part if there are several.
int64_t workspace_bytes(const AttentionInputs& in, int parts);

}  // namespace weft::inline core::hopper
