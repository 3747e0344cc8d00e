// Attention in true fp32, without tensor cores: the same sweeps as in 16 bits, written for plainness. A warp
// owns a few rows. Each lane takes one column of a tile for the scores, and every 32nd feature for the sums.
#include "cuda/kernels/sm80/attention.cuh"

namespace weft::cuda::sm80 {
namespace flash {
namespace {

constexpr int kWarpRows = 4;
constexpr int kRows = kWarps * kWarpRows;
constexpr int kCols = kWarpSize;
// Larger heads go through the tiles a slab at a time, and take a launch for each slab of the results.
constexpr int kSlab = 256;
constexpr int kLaneFeatures = kSlab / kWarpSize;

__host__ __device__ int largest_dim(const Inputs<float>& in) { return max(in.head_dim, in.value_dim); }

// The first of some rows of a head, and that head from some feature on.
struct Rows {
  View<float> head;
  int first;

  __device__ Rows from_feature(int feature) const {
    return {columns(head, feature, head.cols - feature), first};
  }
};

// Rows of one head in shared memory, padded with zeros to whole warps. Four more floats put the 16-byte reads
// of neighbouring rows in different banks.
struct Tile {
  float* data;
  int rows;
  int width;

  static __host__ __device__ int width_for(int head_dim) {
    return min(kSlab, (head_dim + kWarpSize - 1) / kWarpSize * kWarpSize);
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

  __device__ void load(const Rows& source) const {
    const auto& [from, first_row] = source;
#pragma unroll 1
    for (int col = lane_index(); col < width; col += kWarpSize) {
#pragma unroll 4
      for (int row = warp_index(); row < rows; row += kWarps) {
        (*this)(row, col) = first_row + row < from.rows && col < from.cols ? from(first_row + row, col) : 0;
      }
    }
  }
};

// The same rows of K and V, or of Q and dO.
struct RowPair {
  Rows first, second;
};

__device__ RowPair key_rows(const Inputs<float>& in, int kv_head, Span keys) {
  return {{in.head_of(in.k, kv_head, keys.end), keys.begin},
          {in.value_head_of(in.v, kv_head, keys.end), keys.begin}};
}

__device__ RowPair query_rows(const Inputs<float>& in, const View<float>& dout, int head, Span queries) {
  return {{in.head_of(in.q, head, queries.end), queries.begin},
          {in.value_head_of(dout, head, queries.end), queries.begin}};
}

struct TilePair {
  Tile first, second;

  __device__ TilePair(int rows_before, int row_count, int head_dim)
      : first(rows_before, row_count, head_dim), second(rows_before + row_count, row_count, head_dim) {}

  __device__ void load(const RowPair& rows) const {
    first.load(rows.first);
    second.load(rows.second);
  }
};

__device__ int block_row(int i) { return warp_index() * kWarpRows + i; }

// The lane's column of a tile of scores or weights.
struct Column {
  float at[kWarpRows] = {};
};

// For a tile that the whole block may still be reading.
__device__ void reload(const Tile& tile, const Rows& rows, int feature) {
  __syncthreads();
  tile.load(rows.from_feature(feature));
  __syncthreads();
}

__device__ void add_dot_products(Column& sums, const Tile& left, const Tile& right) {
#pragma unroll 2
  for (int col = 0; col < left.width; col += 4) {
    const float4 b = right.four(lane_index(), col);
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      const float4 a = left.four(block_row(i), col);
      sums.at[i] += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    }
  }
}

// The tiles hold the rows already, unless those have several slabs. `right` is left with the one at `kept`.
__device__ Column dot_products(const Tile& left, const Rows& left_rows, const Tile& right,
                               const Rows& right_rows, int kept) {
  Column sums;
  const bool has_slabs = left_rows.head.cols > kSlab;
#pragma unroll 1
  for (int feature = 0; feature < left_rows.head.cols; feature += kSlab) {
    if (has_slabs) reload(left, left_rows, feature), reload(right, right_rows, feature);
    add_dot_products(sums, left, right);
  }
  if (has_slabs || kept > 0) reload(right, right_rows, kept);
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

__device__ float dropout_factor(const Inputs<float>& in, uint64_t row, int32_t column) {
  if (!in.drops()) return 1;
  return in.dropout.keeps(row, column) ? in.dropout_gain : 0;
}

// That of the lane's key in a tile. The warp reads the places as they lie, and then deals them out.
__device__ int32_t lane_dropout_column(const Inputs<float>& in, int first_key) {
  if (!in.drops()) return 0;
  const int lane = lane_index(), holder = (2 * lane + 1) % kWarpSize;
  const int32_t early = __shfl_sync(kAllLanes, in.key_place_word(first_key, lane), holder);
  const int32_t late = __shfl_sync(kAllLanes, in.key_place_word(first_key, kWarpSize + lane), holder);
  return lane < kWarpSize / 2 ? early : late;
}

__global__ void __launch_bounds__(kThreads, 2)
    attention_fp32_kernel(Inputs<float> in, View<float> output, float* lse, bool merge, int feature) {
  __shared__ Visibility<kRows> visibility;
  const Tile q(0, kRows, largest_dim(in));
  const TilePair kv(kRows, kCols, largest_dim(in));
  const Share share = share_of_queries(kRows, in.heads);
  const int kv_head = in.kv_head_of(share.head);
  const View<float> out_head =
      Rows{in.value_head_of(output, share.head, in.queries)}.from_feature(feature).head;
  const Rows q_rows{in.head_of(in.q, share.head, in.queries), share.first_row};
  q.load(q_rows);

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
    const RowPair kv_rows = key_rows(in, kv_head, {first_key, keys.end});
    kv.load({kv_rows.first, kv_rows.second.from_feature(feature)});
    __syncthreads();
    const int key = first_key + lane_index();
    const int32_t dropout_column = lane_dropout_column(in, first_key);
    Column weights = dot_products(q, q_rows, kv.first, kv_rows.first, 0);
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      const float score =
          visibility.of_row[block_row(i)].contains(key) ? in.score_of(weights.at[i]).x : -kInfinity;
      const float new_peak = fmaxf(peak.at[i], warp_max(score));
      const float shift = new_peak == -kInfinity ? 0 : new_peak;  // Avoids ∞ − ∞ until a key is seen.
      const float decay = expf(peak.at[i] - shift), weight = expf(score - shift);
      peak.at[i] = new_peak;
      sum.at[i] = sum.at[i] * decay + warp_sum(weight);
#pragma unroll
      for (float& element : out.at[i]) element *= decay;
      const uint64_t dropout_row =
          in.drops() ? in.dropout_row(share.first_row + block_row(i), share.head) : 0;
      weights.at[i] = weight * dropout_factor(in, dropout_row, dropout_column);
    }
    out.add_product(weights, kv.second);
    __syncthreads();  // The next tiles overwrite these.
  }

#pragma unroll
  for (int i = 0; i < kWarpRows; ++i) {
    const int query = share.first_row + block_row(i);
    const float weight = sum.at[i] == 0 ? 0 : 1 / sum.at[i];
#pragma unroll
    for (float& element : out.at[i]) element *= weight;
    // Every launch needs the earlier lse, so the last writes the new one.
    if (lane_index() == 0 && query < in.queries && feature + kSlab >= in.value_dim)
      lse[in.statistic_index(query, share.head)] = peak.at[i] + logf(sum.at[i]);
  }
  out.store(out_head, share.first_row);
}

struct Gradients {
  View<float> dout, dq, dk, dv;
  const float* lse;
  const float* delta;
  NotesByHead by_head;
  bool accumulate;
  int feature = 0;

  __device__ void store(Sums& sums, const View<float>& head, int first_row) const {
    sums.store(Rows{head}.from_feature(feature).head, first_row, accumulate);
  }
};

// Turns q·k into the probability after dropout, and dout·v into the gradient of q·k.
__device__ void differentiate(const Inputs<float>& in, const QueryNote& note, int32_t dropout_column,
                              bool visible, float& p, float& ds) {
  const float2 score = in.score_of(p);
  const float probability = visible ? expf(score.x - note.lse) : 0;
  const float factor = dropout_factor(in, note.dropout_row, dropout_column);
  p = probability * factor;
  ds = probability * (ds * factor - note.delta) * in.scale * score.y;
}

__global__ void __launch_bounds__(kThreads, 2)
    attention_dq_fp32_kernel(Inputs<float> in, Gradients gradients) {
  __shared__ Visibility<kRows> visibility;
  __shared__ QueryNote notes[kRows];
  const TilePair q_dout(0, kRows, largest_dim(in)), kv(2 * kRows, kCols, largest_dim(in));
  const Share share = share_of_queries(kRows, in.heads);
  const RowPair own = query_rows(in, gradients.dout, share.head, {share.first_row, in.queries});
  q_dout.load(own);
  if (const int row = static_cast<int>(threadIdx.x); row < kRows) {
    notes[row] = read_note(in, gradients.lse, gradients.delta, share.first_row + row, share.head);
    gradients.by_head.write(notes[row], share.first_row + row, share.head);
  }

  Sums dq;
  const Span keys = visibility.fill([&](int row) { return in.keys_of(share.first_row + row); });
  for (int first_key = keys.begin; first_key < keys.end; first_key += kCols) {
    const RowPair met = key_rows(in, in.kv_head_of(share.head), {first_key, keys.end});
    kv.load(met);
    __syncthreads();
    const int32_t dropout_column = lane_dropout_column(in, first_key);
    Column p = dot_products(q_dout.first, own.first, kv.first, met.first, gradients.feature);
    Column ds = dot_products(q_dout.second, own.second, kv.second, met.second, 0);
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      const bool visible = visibility.of_row[block_row(i)].contains(first_key + lane_index());
      differentiate(in, notes[block_row(i)], dropout_column, visible, p.at[i], ds.at[i]);
    }
    dq.add_product(ds, kv.first);
    __syncthreads();  // The next tiles overwrite these.
  }
  gradients.store(dq, in.head_of(gradients.dq, share.head, in.queries), share.first_row);
}

__global__ void __launch_bounds__(kThreads, 2)
    attention_dk_dv_fp32_kernel(Inputs<float> in, Gradients gradients) {
  __shared__ Visibility<kRows> visibility;
  const TilePair kv(0, kRows, largest_dim(in)), q_dout(2 * kRows, kCols, largest_dim(in));
  const Share share = share_of_keys(kRows, in.kv_heads);
  const RowPair own = key_rows(in, share.head, {share.first_row, in.keys});
  kv.load(own);

  Sums dk, dv;
  const Span queries = visibility.fill([&](int row) { return in.queries_of(share.first_row + row); });
  const Span heads = in.heads_reading(share.head);
  for (int head = heads.begin; head < heads.end; ++head) {
    for (int first_query = queries.begin; first_query < queries.end; first_query += kCols) {
      const RowPair met = query_rows(in, gradients.dout, head, {first_query, queries.end});
      q_dout.load(met);
      __syncthreads();
      const int query = first_query + lane_index();
      const QueryNote note = gradients.by_head.read(query, head);
      Column p = dot_products(kv.first, own.first, q_dout.first, met.first, gradients.feature);
      Column ds = dot_products(kv.second, own.second, q_dout.second, met.second, gradients.feature);
#pragma unroll
      for (int i = 0; i < kWarpRows; ++i) {
        const int32_t dropout_column = in.drops() ? in.dropout_column(share.first_row + block_row(i)) : 0;
        differentiate(in, note, dropout_column, visibility.of_row[block_row(i)].contains(query), p.at[i],
                      ds.at[i]);
      }
      dv.add_product(p, q_dout.second);
      dk.add_product(ds, q_dout.first);
      __syncthreads();  // The next tiles overwrite these.
    }
  }
  gradients.store(dk, in.head_of(gradients.dk, share.head, in.keys), share.first_row);
  gradients.store(dv, in.value_head_of(gradients.dv, share.head, in.keys), share.first_row);
}

}  // namespace
}  // namespace flash

void attention_fp32(const Queue& queue, const Attention& call) {
  using namespace flash;
  const Inputs<float> in(call.in);
  for (int feature = 0; feature < in.value_dim; feature += kSlab)
    launch_shares(queue, {in.queries, kRows, in.heads}, Tile::bytes(kRows + 2 * kCols, largest_dim(in)),
                  attention_fp32_kernel, in, View<float>(call.out), call.lse.as<float>(), call.merge,
                  feature);
}

void attention_backward_fp32(const Queue& queue, const AttentionBackward& call) {
  using namespace flash;
  const Inputs<float> in(call.in);
  const Tensor notes = NotesByHead::allocate(queue, call);
  Gradients gradients{View<float>(call.dout),      View<float>(call.dq), View<float>(call.dk),
                      View<float>(call.dv),        call.lse.as<float>(), call.delta.as<float>(),
                      NotesByHead(notes, call.in), call.accumulate};
  const int bytes = Tile::bytes(2 * (kRows + kCols), largest_dim(in));
  for (; gradients.feature < largest_dim(in); gradients.feature += kSlab) {
    launch_shares(queue, {in.queries, kRows, in.heads}, bytes, attention_dq_fp32_kernel, in, gradients);
    launch_shares(queue, {in.keys, kRows, in.kv_heads}, bytes, attention_dk_dv_fp32_kernel, in, gradients);
  }
}

}  // namespace weft::cuda::sm80
