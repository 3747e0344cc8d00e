// Attention's forward pass on tensor cores: algorithm 1 of FlashAttention-2 (Dao, 2023).
#include "cuda/kernels/sm80/attention_tiles.cuh"

namespace weft::cuda::sm80 {
namespace flash {
namespace {

// Tiles as in the paper. A warp with 32 queries uses each fragment of K and V twice, which keeps shared
// memory from being the limit. At head size 128 the paper takes 32 or 64 keys, and 64 would spill registers;
// at 256 the output of 16 queries already takes half of them.
template <int HeadDim>
struct ForwardTiles {
  static constexpr int kQueries = HeadDim <= 128 ? 128 : 64;
  static constexpr int kKeys = HeadDim == 128 ? 48 : 64;
  static constexpr int kSharedBytes = (kQueries + 2 * kKeys) * HeadDim * 2;
};

template <class T, int HeadDim>
__global__ void __launch_bounds__(kThreads) attention_kernel(Inputs<T> in, Output<T> output, float* lse) {
  constexpr int kQueries = ForwardTiles<HeadDim>::kQueries, kKeys = ForwardTiles<HeadDim>::kKeys;
  const SharedTile<T, kQueries, HeadDim> q(shared_memory());
  const SharedTile<T, kKeys, HeadDim> k(shared_memory() + q.kBytes), v(shared_memory() + q.kBytes + k.kBytes);
  __shared__ Visibility<kQueries> visibility;
  __shared__ uint64_t dropout_rows[kQueries];
  __shared__ KeyPlaces<kKeys> places;
  __shared__ float earlier_weights[kQueries];

  const int thread = static_cast<int>(threadIdx.x);
  const Share share = share_of_queries(kQueries, in.heads);
  load_async<kThreads>(q, in.head_of(in.q, share.head, in.queries), share.first_row);
  if (in.drops() && thread < kQueries)
    dropout_rows[thread] = in.dropout_row(share.first_row + thread, share.head);
  const Span keys = visibility.fill([&](int row) { return in.keys_of(share.first_row + row); });
  const View<T> all_k = in.head_of(in.k, in.kv_head_of(share.head), keys.end);
  const View<T> all_v = in.head_of(in.v, in.kv_head_of(share.head), keys.end);
  if (keys.begin < keys.end) load_async<kThreads>(k, all_k, keys.begin);
  commit_loads();

  // K and V are the pipeline's two stages: each arrives while the other is multiplied.
  Accumulator<kQueries / kWarps, HeadDim> out;
  OnlineSoftmax<kQueries / kWarps> softmax;
  for (int key = keys.begin; key < keys.end; key += kKeys) {
    await_loads();
    load_async<kThreads>(v, all_v, key);
    places.start_loading(in, key);
    commit_loads();
    auto scores = WarpRows(q).dot(k);

    await_loads();
    if (key + kKeys < keys.end) load_async<kThreads>(k, all_k, key + kKeys);
    commit_loads();
    mask(scores, visibility, key, -kInfinity);
    softmax.advance(scores, in.scale * kLog2E, out);
    if (in.drops()) {
      const Kept kept(scores, [&](int row, int col) {
        return in.dropout.keeps(dropout_rows[row], places.dropout_column(col));
      });
      scores.for_each([&](float& weight, int i, int j) { weight = kept(i, j) ? weight : 0; });
    }
    add_product(out, scores, v);
  }

#pragma unroll
  for (int i = 0; i < out.kLaneRows; ++i) {
    const int row = block_row(out, i), query = share.first_row + row;
    float& row_lse = lse[in.statistic_index(query, share.head)];
    const auto totals = softmax.finish(i, output.extend && query < in.queries ? row_lse : -kInfinity);
    __syncwarp();  // The row's other lanes have read the earlier lse.
    if (out.col(0) == 0 && query < in.queries) {
      row_lse = totals.lse;
      earlier_weights[row] = totals.earlier_weight;
    }
    const float weight = totals.weight * in.dropout_gain;
#pragma unroll
    for (float& element : out.at[i]) element *= weight;
  }
  await_loads();  // The store reuses the tiles' memory.
  output.store(out, share, in.head_dim, 0, [&](int row) { return earlier_weights[row]; });
}

template <class T, int HeadDim>
void forward(const Queue& queue, const Attention& call) {
  using Tiles = ForwardTiles<HeadDim>;
  const Inputs<T> in(call.in);
  launch_shares(queue, {in.queries, Tiles::kQueries, in.heads}, Tiles::kSharedBytes,
                attention_kernel<T, HeadDim>, in, Output<T>(call.out, call.merge), call.lse.as<float>());
}

}  // namespace
}  // namespace flash

void attention(const Queue& queue, const Attention& call) {
  if (call.in.q.dtype == DType::fp32) return attention_fp32(queue, call);
  if (!call.in.is_plain()) return attention_general(queue, call);
  flash::with_tile_types(call.in, [&](auto element, auto size) {
    flash::forward<decltype(element), decltype(size)::value>(queue, call);
  });
}

}  // namespace weft::cuda::sm80
