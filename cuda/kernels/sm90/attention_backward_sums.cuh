// The backward pass's tiles and workspace, and how its sums become gradients.
#pragma once

#include "cuda/kernels/sm90/attention.cuh"

namespace weft::cuda::sm90 {

static_assert(kKeys == kConsumers * kWarpgroupRows);
// A tile of dQ is two patches of 64 × 64, one for each computing warpgroup.
template <int D>
constexpr int kQueries = hopper::backward_queries(D);
template <int D>
WEFT_DEVICE int patch_row(int group) {
  return D == 64 ? group * 64 : 0;
}
template <int D>
WEFT_DEVICE int patch_col(int group) {
  return D == 64 ? 0 : group * 64;
}

// What the sweep needs of a tile of queries in one head, side by side for one bulk copy.
template <int D>
struct alignas(16) Notes {
  float lse[kQueries<D>];  // In base 2; +∞ for a query that has no key or does not exist.
  float delta[kQueries<D>];
};

// A warpgroup's Sums in the order of its registers, which needs no shuffles and has no bank conflicts.
template <int Cols>
struct Spilled {
  float4 at[Cols / 8][kWarpgroupThreads];

  WEFT_DEVICE void write(const Sums<Cols>& sums) {
#pragma unroll
    for (int i = 0; i < sums.kCount; i += 4) {
      at[i / 4][threadIdx.x % kWarpgroupThreads] = {sums.at[i], sums.at[i + 1], sums.at[i + 2],
                                                    sums.at[i + 3]};
    }
  }
  WEFT_DEVICE void add_to(Sums<Cols>& sums) const {
#pragma unroll
    for (int i = 0; i < sums.kCount; i += 4) {
      const float4 four = at[i / 4][threadIdx.x % kWarpgroupThreads];
      sums.at[i] += four.x, sums.at[i + 1] += four.y, sums.at[i + 2] += four.z, sums.at[i + 3] += four.w;
    }
  }
};
using Patch = Spilled<64>;

struct BackwardCall {
  Inputs in;
  Matrix dout;
  const float *lse, *delta;  // [queries, heads]
  Matrix dq, dk, dv;
  bool accumulate;
};

template <int D>
struct Parameters {
  CUtensorMap q, k, v, dout;
  BackwardCall call;
  HeadSchedule schedule;  // Over tiles of keys, and the parts of each key/value head.
  int heads, query_tiles;
  int parts;  // The query heads of a group are cut into so many, each with its own sums of dK and dV.
  float scale_log2;
  int bundle;  // Chains of key tiles that are drawn in alternation.
  // The workspace, which may start with any contents.
  Span* readers;      // [key tiles · kKeys]: the queries of each key
  int* order;         // [key tiles]: the sequence in which they are drawn
  int* chained;       // [key tiles]: whether it shares a tile of queries with the one before
  int* slides;        // Whether most queries have a sliding window
  Notes<D>* notes;    // [heads, query tiles]
  Patch* dq;          // [heads, query tiles, groups]: the sums so far
  int* next_tile;     // As dq: the tile of keys that may add next
  Spilled<D>* dk_dv;  // [kv heads, key tiles, groups, dK or dV, parts], if there are several parts
};

// Stores factor·sums at (first_row, first_col), or adds it there, straight from registers.
template <class T, int Cols>
WEFT_DEVICE void store_gradient(const Matrix& to, bool accumulate, const Sums<Cols>& sums, int first_row,
                                int first_col, float factor) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + lane_row() + 8 * half;
    const int64_t start = row * to.stride + first_col;
    const auto pair = [&](int col) {
      return float2{sums.at[col / 2 + 2 * half] * factor, sums.at[col / 2 + 2 * half + 1] * factor};
    };
    if (!to.is_fp32()) {
      // Neighbours swap words, so that a row's four lanes write a whole 32-byte sector.
      const bool odd = lane_index() % 2 != 0;
      T* const data = static_cast<T*>(to.data) + start + lane_index() % 2 * 8 + lane_index() % 4 / 2 * 4;
#pragma unroll
      for (int col = 0; col < Cols; col += 16) {
        const uint32_t left = pack_pair<T>(pair(col).x, pair(col).y);
        const uint32_t right = pack_pair<T>(pair(col + 8).x, pair(col + 8).y);
        const uint32_t other = __shfl_xor_sync(kAllLanes, odd ? left : right, 1);
        const uint2 words = odd ? uint2{other, right} : uint2{left, other};
        if (row < to.rows) *reinterpret_cast<uint2*>(data + col) = words;
      }
    } else if (row < to.rows) {
      float2* const data = reinterpret_cast<float2*>(static_cast<float*>(to.data) + start) + lane_index() % 4;
#pragma unroll
      for (int col = 0; col < Cols; col += 8) {
        // An element gets one addition in a call, so there is no order to keep. It spares waiting for a load.
        if (accumulate) {
          add_in_memory(data + col / 2, pair(col));
        } else {
          data[col / 2] = pair(col);
        }
      }
    }
  }
}

// A block adds up the parts of 64 rows of dK or dV in one head.
template <class T, int D>
__global__ void __launch_bounds__(kWarpgroupThreads)
    attention_backward_join_kernel(const __grid_constant__ Parameters<D> p) {
  const bool is_dk = blockIdx.x % 2 == 0;
  const int strips = p.schedule.tiles * kConsumers;
  const int strip = blockIdx.x / 2 % strips, kv_head = blockIdx.x / 2 / strips;
  Sums<D> sums{};
  for (int part = 0; part < p.parts; ++part) p.dk_dv[blockIdx.x * p.parts + part].add_to(sums);
  store_gradient<T>(is_dk ? p.call.dk : p.call.dv, p.call.accumulate, sums, strip * kWarpgroupRows,
                    kv_head * D, is_dk ? p.call.in.scale : 1);
}

}  // namespace weft::cuda::sm90
