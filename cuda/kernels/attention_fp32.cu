// Attention in true fp32, without tensor cores: the same sweeps as in 16 bits, written for plainness. A warp
// owns a few rows. Each lane takes one column of a tile for the scores, and every 32nd feature for the sums.
#include "cuda/kernels/attention.cuh"

namespace weft::cuda {
namespace flash {
namespace {

constexpr int kWarpRows = 4;
constexpr int kRows = kWarps * kWarpRows;
constexpr int kCols = kWarpSize;
constexpr int kLaneFeatures = 256 / kWarpSize;

// Rows of one head in shared memory, padded with zeros to whole warps. Four more floats put the 16-byte reads
// of neighbouring rows in different banks.
struct Tile {
  float* data;
  int rows;
  int width;

  static __host__ __device__ int width_for(int head_dim) {
    return (head_dim + kWarpSize - 1) / kWarpSize * kWarpSize;
  }
  static __host__ __device__ int bytes(int rows, int head_dim) {
    return rows * (width_for(head_dim) + 4) * 4;
  }

  // Tiles lie one after another, so `rows_before` places this one.
  __device__ Tile(int rows_before, int row_count, int head_dim)
      : data(reinterpret_cast<float*>(shared_memory() + bytes(rows_before, head_dim))),
        rows(row_count),
        width(width_for(head_dim)) {}

  __device__ float& operator()(int row, int col) const { return data[row * (width + 4) + col]; }
  __device__ float4 four(int row, int col) const {
    return *reinterpret_cast<const float4*>(&(*this)(row, col));
  }

  __device__ void load(const View<float>& from, int first_row) const {
#pragma unroll 1
    for (int col = lane_index(); col < width; col += kWarpSize) {
#pragma unroll 4
      for (int row = warp_index(); row < rows; row += kWarps) {
        (*this)(row, col) = first_row + row < from.rows && col < from.cols ? from(first_row + row, col) : 0;
      }
    }
  }
};

__device__ int block_row(int i) { return warp_index() * kWarpRows + i; }

// The lane's column of a tile of scores or weights.
struct Column {
  float at[kWarpRows] = {};
};

__device__ Column dot_products(const Tile& left, const Tile& right) {
  Column sums;
#pragma unroll 2
  for (int col = 0; col < left.width; col += 4) {
    const float4 b = right.four(lane_index(), col);
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      const float4 a = left.four(block_row(i), col);
      sums.at[i] += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    }
  }
  return sums;
}

// The lane's features of the warp's rows of a result.
struct Sums {
  float at[kWarpRows][kLaneFeatures] = {};

  __device__ void add_product(const Column& weights, const Tile& values) {
#pragma unroll 1
    for (int col = 0; col < kCols; ++col) {
      Column weight;
#pragma unroll
      for (int i = 0; i < kWarpRows; ++i) weight.at[i] = __shfl_sync(kAllLanes, weights.at[i], col);
#pragma unroll
      for (int j = 0; j < kLaneFeatures; ++j) {
        if (j * kWarpSize >= values.width) break;
        const float value = values(col, j * kWarpSize + lane_index());
#pragma unroll
        for (int i = 0; i < kWarpRows; ++i) at[i][j] += weight.at[i] * value;
      }
    }
  }

  // Calls action(sum, its element of `head`) for those that exist.
  template <class Action>
  __device__ void with_elements(const View<float>& head, int first_row, const Action& action) {
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
#pragma unroll
      for (int j = 0; j < kLaneFeatures; ++j) {
        const int row = first_row + block_row(i), col = j * kWarpSize + lane_index();
        if (row < head.rows && col < head.cols) action(at[i][j], head(row, col));
      }
    }
  }
  __device__ void store(const View<float>& head, int first_row, bool accumulate = false) {
    with_elements(head, first_row,
                  [&](float sum, float& element) { element = accumulate ? element + sum : sum; });
  }
};

__device__ float dropout_factor(const Inputs<float>& in, int query, int key, int head) {
  if (!in.drops()) return 1;
  return in.dropout.keeps(in.dropout_row(query, head), in.dropout_column(key)) ? in.dropout_gain : 0;
}

__global__ void __launch_bounds__(kThreads, 2)
    attention_fp32_kernel(Inputs<float> in, View<float> output, float* lse, bool merge) {
  __shared__ Visibility<kRows> visibility;
  const Tile q(0, kRows, in.head_dim), k(kRows, kCols, in.head_dim), v(kRows + kCols, kCols, in.head_dim);
  const Share share = share_of_queries(kRows, in.heads);
  const int kv_head = in.kv_head_of(share.head);
  const View<float> out_head = in.head_of(output, share.head, in.queries);
  q.load(in.head_of(in.q, share.head, in.queries), share.first_row);

  // An earlier result is one more key, with its lse for a score and its output for a value.
  Sums out;
  Column peak, sum;
  if (merge)
    out.with_elements(out_head, share.first_row, [](float& start, float earlier) { start = earlier; });
#pragma unroll
  for (int i = 0; i < kWarpRows; ++i) {
    const int query = share.first_row + block_row(i);
    peak.at[i] = merge && query < in.queries ? lse[in.statistic_index(query, share.head)] : -kInfinity;
    sum.at[i] = peak.at[i] == -kInfinity ? 0 : 1;
  }

  const Span keys = visibility.fill([&](int row) { return in.keys_of(share.first_row + row); });
  for (int first_key = keys.begin; first_key < keys.end; first_key += kCols) {
    k.load(in.head_of(in.k, kv_head, keys.end), first_key);
    v.load(in.head_of(in.v, kv_head, keys.end), first_key);
    __syncthreads();
    const int key = first_key + lane_index();
    Column weights = dot_products(q, k);
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      const float score =
          visibility.of_row[block_row(i)].contains(key) ? weights.at[i] * in.scale : -kInfinity;
      const float new_peak = fmaxf(peak.at[i], warp_max(score));
      const float shift = new_peak == -kInfinity ? 0 : new_peak;  // Avoids ∞ − ∞ until a key is seen.
      const float decay = expf(peak.at[i] - shift), weight = expf(score - shift);
      peak.at[i] = new_peak;
      sum.at[i] = sum.at[i] * decay + warp_sum(weight);
#pragma unroll
      for (float& element : out.at[i]) element *= decay;
      weights.at[i] = weight * dropout_factor(in, share.first_row + block_row(i), key, share.head);
    }
    out.add_product(weights, v);
    __syncthreads();  // The next tiles overwrite these.
  }

#pragma unroll
  for (int i = 0; i < kWarpRows; ++i) {
    const int query = share.first_row + block_row(i);
    const float weight = sum.at[i] == 0 ? 0 : 1 / sum.at[i];
#pragma unroll
    for (float& element : out.at[i]) element *= weight;
    if (lane_index() == 0 && query < in.queries)
      lse[in.statistic_index(query, share.head)] = peak.at[i] + logf(sum.at[i]);
  }
  out.store(out_head, share.first_row);
}

struct Gradients {
  View<float> dout, dq, dk, dv;
  const float* lse;
  const float* delta;
  bool accumulate;

  // Turns q·k into the probability after dropout, and dout·v into the gradient of q·k.
  __device__ void differentiate(const Inputs<float>& in, int query, int key, int head, bool visible, float& p,
                                float& ds) const {
    const int64_t index = in.statistic_index(query, head);
    const float probability = visible ? expf(p * in.scale - lse[index]) : 0;
    const float factor = dropout_factor(in, query, key, head);
    p = probability * factor;
    ds = probability * (ds * factor - delta[index]) * in.scale;
  }
};

__global__ void __launch_bounds__(kThreads, 2)
    attention_dq_fp32_kernel(Inputs<float> in, Gradients gradients) {
  __shared__ Visibility<kRows> visibility;
  const Tile q(0, kRows, in.head_dim), dout(kRows, kRows, in.head_dim);
  const Tile k(2 * kRows, kCols, in.head_dim), v(2 * kRows + kCols, kCols, in.head_dim);
  const Share share = share_of_queries(kRows, in.heads);
  const int kv_head = in.kv_head_of(share.head);
  q.load(in.head_of(in.q, share.head, in.queries), share.first_row);
  dout.load(in.head_of(gradients.dout, share.head, in.queries), share.first_row);

  Sums dq;
  const Span keys = visibility.fill([&](int row) { return in.keys_of(share.first_row + row); });
  for (int first_key = keys.begin; first_key < keys.end; first_key += kCols) {
    k.load(in.head_of(in.k, kv_head, keys.end), first_key);
    v.load(in.head_of(in.v, kv_head, keys.end), first_key);
    __syncthreads();
    const int key = first_key + lane_index();
    Column p = dot_products(q, k), ds = dot_products(dout, v);
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      gradients.differentiate(in, share.first_row + block_row(i), key, share.head,
                              visibility.of_row[block_row(i)].contains(key), p.at[i], ds.at[i]);
    }
    dq.add_product(ds, k);
    __syncthreads();  // The next tiles overwrite these.
  }
  dq.store(in.head_of(gradients.dq, share.head, in.queries), share.first_row, gradients.accumulate);
}

__global__ void __launch_bounds__(kThreads, 2)
    attention_dk_dv_fp32_kernel(Inputs<float> in, Gradients gradients) {
  __shared__ Visibility<kRows> visibility;
  const Tile k(0, kRows, in.head_dim), v(kRows, kRows, in.head_dim);
  const Tile q(2 * kRows, kCols, in.head_dim), dout(2 * kRows + kCols, kCols, in.head_dim);
  const Share share = share_of_keys(kRows, in.kv_heads);
  k.load(in.head_of(in.k, share.head, in.keys), share.first_row);
  v.load(in.head_of(in.v, share.head, in.keys), share.first_row);

  Sums dk, dv;
  const Span queries = visibility.fill([&](int row) { return in.queries_of(share.first_row + row); });
  const Span heads = in.heads_reading(share.head);
  for (int head = heads.begin; head < heads.end; ++head) {
    for (int first_query = queries.begin; first_query < queries.end; first_query += kCols) {
      q.load(in.head_of(in.q, head, queries.end), first_query);
      dout.load(in.head_of(gradients.dout, head, queries.end), first_query);
      __syncthreads();
      const int query = first_query + lane_index();
      Column p = dot_products(k, q), ds = dot_products(v, dout);
#pragma unroll
      for (int i = 0; i < kWarpRows; ++i) {
        gradients.differentiate(in, query, share.first_row + block_row(i), head,
                                visibility.of_row[block_row(i)].contains(query), p.at[i], ds.at[i]);
      }
      dv.add_product(p, dout);
      dk.add_product(ds, q);
      __syncthreads();  // The next tiles overwrite these.
    }
  }
  dk.store(in.head_of(gradients.dk, share.head, in.keys), share.first_row, gradients.accumulate);
  dv.store(in.head_of(gradients.dv, share.head, in.keys), share.first_row, gradients.accumulate);
}

}  // namespace
}  // namespace flash

void attention_fp32(const Queue& queue, const Attention& call) {
  using namespace flash;
  const Inputs<float> in(call.in);
  launch_shares(queue, {in.queries, kRows, in.heads}, Tile::bytes(kRows + 2 * kCols, in.head_dim),
                attention_fp32_kernel, in, View<float>(call.out), call.lse.as<float>(), call.merge);
}

void attention_backward_fp32(const Queue& queue, const AttentionBackward& call) {
  using namespace flash;
  const Inputs<float> in(call.in);
  const Gradients gradients{View<float>(call.dout), View<float>(call.dq), View<float>(call.dk),
                            View<float>(call.dv),   call.lse.as<float>(), call.delta.as<float>(),
                            call.accumulate};
  const int bytes = Tile::bytes(2 * (kRows + kCols), in.head_dim);
  launch_shares(queue, {in.keys, kRows, in.kv_heads}, bytes, attention_dk_dv_fp32_kernel, in, gradients);
  launch_shares(queue, {in.queries, kRows, in.heads}, bytes, attention_dq_fp32_kernel, in, gradients);
}

}  // namespace weft::cuda
