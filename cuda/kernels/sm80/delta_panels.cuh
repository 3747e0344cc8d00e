// The vocabulary of the delta rule's kernels. Every matrix is cut into panels of 64 × 64, which a block of
// four warps multiplies: on tensor cores in 16 bits, and in true fp32 otherwise.
#pragma once

#include "cuda/kernels/common/launch.cuh"
#include "cuda/kernels/sm80/tile.cuh"

namespace weft::cuda::sm80::delta {

constexpr int kSide = kDeltaChunk;
constexpr int kThreads = 4 * kWarpSize;

// A warp's 16 rows of a panel.
using Sums = Accumulator<kFragment, kSide>;

WEFT_DEVICE int row_of(int i) { return warp_index() * kFragment + Sums::row(i); }

// Calls action(element, its row of the panel, its column).
template <class Action>
WEFT_DEVICE void for_elements(Sums& sums, const Action& action) {
  sums.for_each([&](float& element, int i, int j) { action(element, row_of(i), Sums::col(j)); });
}

// A panel of a matrix in global memory, with zeros beyond the matrix's edges.
template <class T>
struct Window {
  View<T> view;
  int64_t row = 0, col = 0;

  WEFT_DEVICE Window moved(int rows, int cols) const {
    return {view, row + rows * kSide, col + cols * kSide};
  }

  // Calls action(pair of sums, their place, how many of the two exist).
  template <class S, class Action>
  WEFT_DEVICE void for_pairs(S& sums, const Action& action) const {
    const int cols_left = static_cast<int>(min(view.cols - col, int64_t{kSide})) - Sums::col(0);
    each<Sums::kLaneRows>([&](int i) {
      if (row + row_of(i) >= view.rows) return;
      T* const first = &view(row + row_of(i), col + Sums::col(0));
      each<kSide / 8>([&](int j) { action(&sums.at[i][2 * j], first + 8 * j, cols_left - 8 * j); });
    });
  }

  WEFT_DEVICE Sums read() const {
    Sums sums;
    for_pairs(sums, [](float* pair, const T* from, int count) {
      if (count > 0) pair[0] = static_cast<float>(from[0]);
      if (count > 1) pair[1] = static_cast<float>(from[1]);
    });
    return sums;
  }

  WEFT_DEVICE void write(const Sums& sums) const {
    for_pairs(sums, [&](const float* pair, T* to, int count) {
      if constexpr (sizeof(T) == 2) {
        if (view.aligned && count > 1) {
          *reinterpret_cast<uint32_t*>(to) = pack_pair<T>(pair[0], pair[1]);
          return;
        }
      }
      if (count > 0) to[0] = from_float<T>(pair[0]);
      if (count > 1) to[1] = from_float<T>(pair[1]);
    });
  }
};

// In shared memory. What `load` and `put` write may be read after `arrive`.
template <class T>
class Panel {
 public:
  static constexpr int kBytes = kSide * kSide * sizeof(T);

  WEFT_DEVICE explicit Panel(int index) : memory_(shared_memory() + index * kBytes) {}

  // In fp32. Both a row and a column spread over all the banks.
  WEFT_DEVICE float& operator()(int row, int col) const {
    return reinterpret_cast<float*>(memory_)[row * kSide + (col ^ row % kWarpSize)];
  }
  // In 16 bits.
  WEFT_DEVICE auto tile() const { return SharedTile<T, kSide, kSide>(memory_); }

  WEFT_DEVICE void load(const Window<T>& from) const {
    if constexpr (sizeof(T) == 2) {
      load_async<kThreads>(tile(), from.view, from.row, from.col);
    } else {
      const int col = static_cast<int>(threadIdx.x % kSide);
#pragma unroll 4
      for (int row = static_cast<int>(threadIdx.x / kSide); row < kSide; row += kThreads / kSide) {
        const bool exists = from.row + row < from.view.rows && from.col + col < from.view.cols;
        (*this)(row, col) = exists ? from.view(from.row + row, from.col + col) : 0;
      }
    }
  }

  WEFT_DEVICE void put(const Sums& sums) const {
    each<Sums::kLaneRows>([&](int i) {
      each<kSide / 8>([&](int j) {
        const float* pair = &sums.at[i][2 * j];
        if constexpr (sizeof(T) == 2) {
          const uint32_t offset =
              tile().run_address(0, 8 * j, row_of(i), 0) - tile().address + 2 * Sums::col(0);
          *reinterpret_cast<uint32_t*>(memory_ + offset) = pack_pair<T>(pair[0], pair[1]);
        } else {
          each<2>([&](int half) { (*this)(row_of(i), Sums::col(2 * j + half)) = pair[half]; });
        }
      });
    });
  }

  // `put`, between the two barriers that a panel in use needs.
  WEFT_DEVICE void replace(const Sums& sums) const {
    __syncthreads();
    put(sums);
    __syncthreads();
  }

 private:
  char* memory_;
};

WEFT_DEVICE void arrive() {
  commit_loads();
  await_loads();
}

// Which of a GEMM's operands are transposed.
enum Form : uint8_t { kPlain = 0, kLeftTransposed = 1, kRightTransposed = 2 };

// sums += a·b
template <Form Kind, class T>
WEFT_DEVICE void multiply(Sums& sums, Panel<T> a, Panel<T> b) {
  if constexpr (sizeof(T) == 2) {
    each<kSide / kFragment>([&](int k) {
      const FragmentA<T> left =
          load_a < Kind == kLeftTransposed > (a.tile(), warp_index() * kFragment, k * kFragment);
      each<kSide / kFragment>([&](int n) {
        mma(sums, 0, n * kFragment, left,
            load_b < Kind == kRightTransposed > (b.tile(), k * kFragment, n * kFragment));
      });
    });
  } else {
#pragma unroll 1
    for (int k = 0; k < kSide; ++k) {
      for_elements(sums, [&](float& sum, int row, int col) {
        sum += (Kind == kLeftTransposed ? a(k, row) : a(row, k)) *
               (Kind == kRightTransposed ? b(col, k) : b(k, col));
      });
    }
  }
}

// These pass their operands through panels 0 and 1, which the caller must leave to them.
template <Form Kind, class T>
WEFT_DEVICE void multiply(Sums& sums, Panel<T> a, const Window<T>& b) {
  __syncthreads();
  Panel<T>(1).load(b);
  arrive();
  multiply<Kind>(sums, a, Panel<T>(1));
}

// Over all of a's columns.
template <Form Kind, class T>
WEFT_DEVICE void multiply(Sums& sums, const Window<T>& a, const Window<T>& b) {
  static_assert(Kind != kLeftTransposed);
#pragma unroll 1
  for (int step = 0; step * kSide < a.view.cols; ++step) {
    __syncthreads();
    Panel<T>(0).load(a.moved(0, step));
    Panel<T>(1).load(Kind == kPlain ? b.moved(step, 0) : b.moved(0, step));
    arrive();
    multiply<Kind>(sums, Panel<T>(0), Panel<T>(1));
  }
}

// The decays of one head in one chunk, as core/ops/delta_net.hpp names them. Past the last token nothing
// decays, and β is 0.
struct Gates {
  float g[kSide], beta[kSide], gamma[kSide], delta[kSide];
  float g_low[kSide];  // What g lost in rounding. It reaches thousands, and a decay is a difference of two.
  int first[kSide];    // The row at which the document began, which may be negative.

  WEFT_DEVICE float decay(int row, int col) const {
    return first[row] <= col && col <= row ? expf(g[row] - g[col] + (g_low[row] - g_low[col])) : 0;
  }

  WEFT_DEVICE void copy(const Gates& from) {
    for (int word = static_cast<int>(threadIdx.x); word < DeltaRuleInputs::kGpuGateWords; word += kThreads)
      reinterpret_cast<uint32_t*>(this)[word] = reinterpret_cast<const uint32_t*>(&from)[word];
  }
};
static_assert(sizeof(Gates) == 4 * DeltaRuleInputs::kGpuGateWords);

// A call's inputs, and what all of its kernels share of the workspace.
template <class T>
struct Rule {
  View<T> q, k, v, a, b, a_log, dt_bias;
  const int32_t* positions;
  int heads, group, key_dim, value_dim, chunks;
  Gates* gates;      // [chunks, heads]
  View<T> inverses;  // [chunks·heads·64, 64]: (I + A)⁻¹
  View<T> u, states;

  WEFT_DEVICE Window<T> tokens_of(const View<T>& x, int chunk, int head, int dim) const {
    return {columns(x, int64_t{head} * dim, dim), int64_t{chunk} * kSide};
  }
  WEFT_DEVICE Window<T> keys_of(const View<T>& x, int chunk, int head) const {
    return tokens_of(x, chunk, head / group, key_dim);
  }
  WEFT_DEVICE Window<T> values_of(const View<T>& x, int chunk, int head) const {
    return tokens_of(x, chunk, head, value_dim);
  }
  WEFT_DEVICE int64_t index(int chunk, int head) const { return int64_t{chunk} * heads + head; }
  WEFT_DEVICE Window<T> inverse(int chunk, int head) const { return {inverses, index(chunk, head) * kSide}; }
  template <class U>
  WEFT_DEVICE Window<U> state_of(View<U> x, int chunk, int head) const {
    x.rows = (index(chunk, head) + 1) * key_dim;
    return {x, index(chunk, head) * key_dim};
  }

  // Log α, and its slope in a.
  WEFT_DEVICE float2 log_alpha(int64_t token, int head) const {
    const float rate = -expf(static_cast<float>(a_log(0, head)));
    const float step = static_cast<float>(a(token, head)) + static_cast<float>(dt_bias(0, head));
    return {rate * (fmaxf(step, 0) + log1pf(expf(-fabsf(step)))), rate / (1 + expf(-step))};
  }
};

}  // namespace weft::cuda::sm80::delta
