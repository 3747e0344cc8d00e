// Attention's backward pass on tensor cores, after algorithm 2 of FlashAttention-2 (Dao, 2023):
//   P = exp(scale·Q·Kᵀ − lse)    dP = dO·Vᵀ    dS = P∘(dP − delta)
//   dQ = scale·dS·K              dK = scale·dSᵀ·Q    dV = Pᵀ·dO
// The paper adds to dQ atomically. Here a second kernel recomputes P and dP for it, which takes seven
// GEMMs in place of five and gives the same bits on every run.
#include "cuda/kernels/sm80/attention_tiles.cuh"

namespace weft::cuda::sm80 {
namespace flash {
namespace {

// A block keeps two tiles of its rows, and streams two tiles of columns through each of two stages. The sizes
// are the largest that fit a warp's sums in its registers and, up to head size 128, two blocks on an A100's
// multiprocessor.
template <class T, int HeadDim>
struct BackwardTiles {
  static constexpr int kRows = HeadDim == 64 ? 128 : 64;
  static constexpr int kCols = HeadDim <= 128 ? 32 : 16;
  static constexpr int kStages = 2;
  static constexpr int kKeyWidth = HeadDim <= 128 ? HeadDim : 128;  // Columns of dK and dV in one block.
  using Resident = SharedTile<T, kRows, HeadDim>;
  using Streamed = SharedTile<T, kCols, HeadDim>;
  static constexpr int kSharedBytes = 2 * Resident::kBytes + 2 * kStages * Streamed::kBytes;

  static WEFT_DEVICE Resident resident(int which) {
    return Resident(shared_memory() + which * Resident::kBytes);
  }
  static WEFT_DEVICE Streamed streamed(int stage, int which) {
    return Streamed(shared_memory() + 2 * Resident::kBytes + (2 * stage + which) * Streamed::kBytes);
  }
};

template <class T>
struct Upstream {
  View<T> dout;
  const float* lse;
  const float* delta;
  NotesByHead by_head;
};

// What the backward pass knows of a tile's queries, in shared memory.
template <int Count>
struct alignas(16) QueryNotes {
  float lse[Count];
  float delta[Count];
  uint64_t dropout_row[Count];

  WEFT_DEVICE void start_loading(const NotesByHead& by_head, bool drops, int first, int head) {
    const int i = static_cast<int>(threadIdx.x);
    if (i >= Count) return;
    const int64_t index = by_head.index(first + i, head);
    load_async(lse[i], by_head.lse[index]);
    load_async(delta[i], by_head.delta[index]);
    if (drops) load_async(dropout_row[i], by_head.dropout_row[index]);
  }
  // For a query without keys this is infinite, so masks come after it.
  WEFT_DEVICE float probability(int i, float score, float scale) const {
    return fast_exp2(fmaf(score, scale * kLog2E, -kLog2E * lse[i]));
  }
};

template <class T, int Rows, int Cols>
WEFT_DEVICE void store_gradient(const Output<T>& output, Accumulator<Rows, Cols>& sums, float factor,
                                Share share, int head_dim, int first_col) {
  sums.for_each([&](float& sum, int, int) { sum *= factor; });
  output.store(sums, share, head_dim, first_col, [](int) { return 1.0F; });
}

template <class T, int HeadDim>
__global__ void __launch_bounds__(kThreads)
    attention_dq_kernel(Inputs<T> in, Upstream<T> upstream, Output<T> dq_output) {
  using Tiles = BackwardTiles<T, HeadDim>;
  constexpr int kQueries = Tiles::kRows, kKeys = Tiles::kCols;
  __shared__ Visibility<kQueries> visibility;
  __shared__ QueryNotes<kQueries> notes;
  __shared__ KeyPlaces<kKeys> places[Tiles::kStages];

  const Share share = share_of_queries(kQueries, in.heads);
  const auto q = Tiles::resident(0), dout = Tiles::resident(1);
  load_async<kThreads>(q, in.head_of(in.q, share.head, in.queries), share.first_row);
  load_async<kThreads>(dout, in.head_of(upstream.dout, share.head, in.queries), share.first_row);
  if (const int i = static_cast<int>(threadIdx.x); i < kQueries) {
    const QueryNote note = read_note(in, upstream.lse, upstream.delta, share.first_row + i, share.head);
    upstream.by_head.write(note, share.first_row + i, share.head);
    notes.lse[i] = note.lse;
    notes.delta[i] = note.delta;
    notes.dropout_row[i] = note.dropout_row;
  }
  const Span keys = visibility.fill([&](int row) { return in.keys_of(share.first_row + row); });
  const int kv_head = in.kv_head_of(share.head);
  const auto start_loading = [&](int stage, int key) {
    if (key < keys.end) {
      load_async<kThreads>(Tiles::streamed(stage, 0), in.head_of(in.k, kv_head, keys.end), key);
      load_async<kThreads>(Tiles::streamed(stage, 1), in.head_of(in.v, kv_head, keys.end), key);
      places[stage].start_loading(in, key);
    }
    commit_loads();
  };
  start_loading(0, keys.begin);
  await_loads();
  // At head size 64 the registers are better spent on a third block, and at 256 there are none to spare.
  const WarpRows<T, kQueries, HeadDim, HeadDim == 128> q_rows(q), dout_rows(dout);

  Accumulator<kQueries / kWarps, HeadDim> dq;
  for (int key = keys.begin, stage = 0; key < keys.end; key += kKeys, stage ^= 1) {
    start_loading(stage ^ 1, key + kKeys);
    const auto k = Tiles::streamed(stage, 0), v = Tiles::streamed(stage, 1);

    auto p = q_rows.dot(k);
    auto ds = dout_rows.dot(v);
    p.for_each([&](float& x, int i, int) { x = notes.probability(block_row(p, i), x, in.scale); });
    mask(p, visibility, key, 0);
    if (in.drops()) {
      const Kept kept(p, [&](int row, int col) {
        return in.dropout.keeps(notes.dropout_row[row], places[stage].dropout_column(col));
      });
      ds.for_each([&](float& dp, int i, int j) { dp = kept(i, j) ? dp * in.dropout_gain : 0; });
    }
    ds.for_each([&](float& dp, int i, int j) { dp = p.at[i][j] * (dp - notes.delta[block_row(p, i)]); });
    add_product(dq, ds, k);
    await_loads();
  }
  __syncthreads();  // The store reuses the memory of Q and dO, which a block without keys may still be
                    // reading.
  store_gradient(dq_output, dq, in.scale, share, in.head_dim, 0);
}

// Works on the transposes of P and dS, so that they are left operands as they stand.
template <class T, int HeadDim>
__global__ void __launch_bounds__(kThreads)
    attention_dk_dv_kernel(Inputs<T> in, Upstream<T> upstream, Output<T> dk_output, Output<T> dv_output) {
  using Tiles = BackwardTiles<T, HeadDim>;
  constexpr int kKeys = Tiles::kRows, kQueries = Tiles::kCols, kWidth = Tiles::kKeyWidth;
  __shared__ Visibility<kKeys> visibility;
  __shared__ QueryNotes<kQueries> staged_notes[Tiles::kStages];
  __shared__ int32_t dropout_columns[kKeys];

  const int thread = static_cast<int>(threadIdx.x);
  const Share share = share_of_keys(kKeys, in.kv_heads);
  const int first_col = kWidth == HeadDim ? 0 : static_cast<int>(blockIdx.y) * kWidth;
  const auto k = Tiles::resident(0), v = Tiles::resident(1);
  load_async<kThreads>(k, in.head_of(in.k, share.head, in.keys), share.first_row);
  load_async<kThreads>(v, in.head_of(in.v, share.head, in.keys), share.first_row);
  if (in.drops() && thread < kKeys)
    load_async(dropout_columns[thread], in.dropout_column(share.first_row + thread));
  const Span queries = visibility.fill([&](int row) { return in.queries_of(share.first_row + row); });
  const Span heads = queries.begin < queries.end ? in.heads_reading(share.head) : Span{0, 0};

  // One pipeline runs through all the heads of the group.
  int next_head = heads.begin, next_query = queries.begin;
  const auto start_loading = [&](int stage) {
    if (next_head < heads.end) {
      load_async<kThreads>(Tiles::streamed(stage, 0), in.head_of(in.q, next_head, queries.end), next_query);
      load_async<kThreads>(Tiles::streamed(stage, 1), in.head_of(upstream.dout, next_head, queries.end),
                           next_query);
      staged_notes[stage].start_loading(upstream.by_head, in.drops(), next_query, next_head);
    }
    commit_loads();
  };
  start_loading(0);

  Accumulator<kKeys / kWarps, kWidth> dk, dv;
  for (int stage = 0; next_head < heads.end; stage ^= 1) {
    const int query = next_query;
    next_query += kQueries;
    if (next_query >= queries.end) next_query = queries.begin, ++next_head;
    await_loads();
    start_loading(stage ^ 1);
    const auto q = Tiles::streamed(stage, 0), dout = Tiles::streamed(stage, 1);
    const QueryNotes<kQueries>& notes = staged_notes[stage];

    auto p = WarpRows(k).dot(q);
    auto ds = WarpRows(v).dot(dout);
    p.for_each([&](float& x, int, int j) { x = notes.probability(p.col(j), x, in.scale); });
    mask(p, visibility, query, 0);
    if (in.drops()) {
      const Kept kept(p, [&](int row, int col) {
        return in.dropout.keeps(notes.dropout_row[col], dropout_columns[row]);
      });
      ds.for_each([&](float& dp, int i, int j) {
        const float kept_p = kept(i, j) ? p.at[i][j] : 0;
        dp = kept_p * dp * in.dropout_gain - p.at[i][j] * notes.delta[p.col(j)];
        p.at[i][j] = kept_p;
      });
    } else {
      ds.for_each([&](float& dp, int i, int j) { dp = p.at[i][j] * (dp - notes.delta[p.col(j)]); });
    }
    add_product(dv, p, dout, first_col);
    add_product(dk, ds, q, first_col);
  }
  await_loads();  // The stores reuse the tiles' memory.
  store_gradient(dk_output, dk, in.scale, share, in.head_dim, first_col);
  store_gradient(dv_output, dv, in.dropout_gain, share, in.head_dim, first_col);
}

template <class T, int HeadDim>
void backward(const Queue& queue, const AttentionBackward& call) {
  using Tiles = BackwardTiles<T, HeadDim>;
  const Inputs<T> in(call.in);
  const Tensor notes = NotesByHead::allocate(queue, call);
  const Upstream<T> upstream{View<T>(call.dout), call.lse.as<float>(), call.delta.as<float>(),
                             NotesByHead(notes, call.in)};
  const Output<T> dq(call.dq, call.accumulate), dk(call.dk, call.accumulate), dv(call.dv, call.accumulate);
  launch_shares(queue, {in.queries, Tiles::kRows, in.heads}, Tiles::kSharedBytes,
                attention_dq_kernel<T, HeadDim>, in, upstream, dq);
  launch_shares(queue, {in.keys, Tiles::kRows, in.kv_heads, HeadDim / Tiles::kKeyWidth}, Tiles::kSharedBytes,
                attention_dk_dv_kernel<T, HeadDim>, in, upstream, dk, dv);
}

}  // namespace
}  // namespace flash

void attention_backward(const Queue& queue, const AttentionBackward& call) {
  if (call.in.q.dtype == DType::fp32) return attention_backward_fp32(queue, call);
  if (!call.in.is_plain()) return attention_backward_general(queue, call);
  flash::with_tile_types(call.in, [&](auto element, auto size) {
    flash::backward<decltype(element), decltype(size)::value>(queue, call);
  });
}

}  // namespace weft::cuda::sm80
