#include "core/hopper_plan.hpp"

#include <algorithm>
#include <initializer_list>
#include <limits>

namespace weft::inline core::hopper {
namespace {

constexpr int64_t kMostSplitBytes = int64_t{64} << 20;

// TMA moves aligned rows, and the kernels count rows and columns in 32 bits.
bool tma_reaches(std::initializer_list<const Tensor*> tensors) {
  return std::ranges::all_of(tensors, [](const Tensor* x) {
    return x->has_aligned_rows() && std::max(x->rows, x->cols) < int64_t{1} << 30;
  });
}

// Only the pairings of today's models are compiled: GPT-2's weights are [in, out], and all gated ones [out,
// in]. FP8 has one layout.
bool fuses_activation(const Matmul& call) {
  if (call.addend || call.transpose_a || (call.preactivation && call.bias)) return false;
  const bool forward = static_cast<bool>(call.activated);
  const int64_t width = forward ? call.activated.cols : call.c.cols;
  const bool gated = (forward ? call.c.cols : call.preactivation.cols) > width;
  if (call.a.dtype != DType::e4m3 && call.transpose_b != (gated == forward)) return false;
  return gated ? call.activation == Activation::silu && width % 8 == 0
               : call.activation == Activation::gelu_tanh;
}

bool supports(const AttentionInputs& in) {
  return size_of(in.q.dtype) == 2 && in.is_plain() && has_attention_for(in.head_dim) &&
         in.dropout.rate == 0 && tma_reaches({&in.q, &in.k, &in.v}) &&
         reinterpret_cast<uintptr_t>(in.visible.data) % 8 == 0;
}

bool has_epilogue_for(const Matmul& call) {
  if (!tma_reaches({&call.a, &call.b, &call.c, &call.addend, &call.activated, &call.preactivation}))
    return false;
  if (call.has_activation()) return fuses_activation(call);
  if (call.c.dtype != DType::fp32) return !call.transpose_a;
  return !call.bias && (!call.addend || call.addend.data == call.c.data);
}

}  // namespace

bool supports(const Matmul& call) {
  return size_of(call.a.dtype) == 2 && !(call.transpose_a && call.transpose_b) && has_epilogue_for(call);
}

bool supports(const ScaledMatmul& call) { return has_epilogue_for(call.gemm); }

// An fp32 store cannot stop at an expert's last row.
bool supports(const GroupedMatmul& call) {
  return supports(call.all) && (call.all.transpose_a || call.all.c.dtype != DType::fp32);
}

bool supports(const Attention& call) { return supports(call.in) && tma_reaches({&call.out}); }

bool supports(const AttentionBackward& call) {
  return supports(call.in) && tma_reaches({&call.dout, &call.dq, &call.dk, &call.dv});
}

// Costs are in steps of the widest tile, 1,024 cycles each, and were fitted on an H200.
GemmPlan plan_gemm(const Matmul& call, int clusters) {
  constexpr int64_t kStore = 3;  // The steps that a tile could take while it stores its part.
  constexpr double kJoin = 4, kJoinedBytesPerStep = 1.2e6;
  GemmPlan best;
  if (call.has_activation() || call.c.size() == 0) return best;
  const int64_t steps = ceil_div(call.depth() * size_of(call.a.dtype), kGemmStepBytes);
  double least = std::numeric_limits<double>::max();
  for (const auto& [cols, step_cost] : {std::pair{256, 1.0}, {192, 0.77}, {128, 0.55}}) {
    if (call.a.dtype == DType::e4m3 && cols != 128) continue;
    const int64_t tiles = ceil_div(call.c.rows, kGemmTileRows) * ceil_div(call.c.cols, cols);
    const auto consider = [&, tile_cols = cols](int64_t part_steps, double cost) {
      const GemmPlan plan{tile_cols, static_cast<int>(part_steps),
                          part_steps == 0 ? 1 : ceil_div(steps, part_steps)};
      const int64_t bytes = workspace_bytes(call, plan);
      if (part_steps > 0) cost += kJoin + static_cast<double>(bytes) / kJoinedBytesPerStep;
      if (cost < least && bytes <= kMostSplitBytes) least = cost, best = plan;
    };
    const auto time_of = [cost = step_cost](int64_t count) { return static_cast<double>(count) * cost; };
    consider(0, static_cast<double>(ceil_div(tiles, clusters)) * (time_of(steps) + 0.5));
    if (steps < 32) continue;
    for (int64_t parts = 2; parts <= steps / 8 && parts <= clusters; ++parts) {
      const int64_t depth = ceil_div(steps, parts);
      consider(depth, time_of(ceil_div(tiles * parts, clusters) * (depth + kStore)));
    }
    // Or long parts that all run at once, while the spare clusters do every tile's short last part in
    // `rounds` rounds. That fills the card with the fewest parts to join.
    const int64_t whole = clusters / tiles, spare = clusters % tiles;
    if (whole == 0 || spare == 0) continue;
    const int64_t rounds = ceil_div(tiles, spare);
    const int64_t depth = ceil_div(rounds * steps + (rounds - 1) * kStore, rounds * whole + 1);
    if (depth >= 8 && depth < steps) consider(depth, time_of(depth + kStore));
  }
  return best;
}

GemmPlan plan_gemm(const ScaledMatmul& call, int clusters) {
  return call.is_wgrad() && !call.offsets ? plan_gemm(call.gemm, clusters) : GemmPlan{};
}

int64_t workspace_bytes(const Matmul& call, const GemmPlan& plan) {
  return plan.part_steps == 0 ? 0 : plan.parts * call.c.rows * round_up(call.c.cols, 4) * 4;
}

int attention_parts(const AttentionInputs& in, int multiprocessors) {
  const int64_t key_items = ceil_div(in.k.rows, kAttentionKeys) * in.kv_heads();
  int parts = 1;
  while (parts < in.group && (in.group % parts != 0 || key_items * parts < 3 * multiprocessors)) ++parts;
  return parts;
}

// The backward pass's `Parameters` lists the pieces.
int64_t workspace_bytes(const AttentionInputs& in, int parts) {
  const int64_t queries = backward_queries(in.head_dim), key_tiles = ceil_div(in.k.rows, kAttentionKeys);
  const int64_t query_items = ceil_div(in.q.rows, queries) * in.heads();
  const int64_t of_queries = query_items * (queries * (in.head_dim + 2) + 2);
  const int64_t of_keys = key_tiles * (2 * kAttentionKeys + 2);
  const int64_t of_parts = parts > 1 ? 2 * parts * key_tiles * kAttentionKeys * in.k.cols : 0;
  return 4 * (of_queries + of_keys + of_parts + 1);
}

}  // namespace weft::inline core::hopper
