// What all attention kernels share. A block owns some *rows* of one head and sweeps over the *columns* that
// they meet, a tile at a time. Rows are queries and columns are keys, except for dK and dV, where they swap.
// Every output element thus has one owner, and nothing needs atomics.
#pragma once

#include <limits>
#include <stdexcept>

#include "cuda/kernels/common/launch.cuh"
#include "cuda/kernels/sm80/launchers.hpp"
#include "cuda/kernels/sm80/tile.cuh"

namespace weft::cuda::sm80 {

void attention_fp32(const Queue& queue, const Attention& call);
void attention_backward_fp32(const Queue& queue, const AttentionBackward& call);

// In 16 bits, for calls that are not plain.
void attention_general(const Queue& queue, const Attention& call);
void attention_backward_general(const Queue& queue, const AttentionBackward& call);

namespace flash {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

struct alignas(8) Span {
  int begin;
  int end;

  WEFT_DEVICE bool contains(int index) const { return begin <= index && index < end; }
};

// AttentionInputs as a kernel argument.
template <class T>
struct Inputs {
  View<T> q, k, v;
  const int32_t* visible;
  const int32_t* query_places;
  const int32_t* key_places;
  int queries, keys, heads, kv_heads, head_dim, group, head_offset, first_global_head;
  float scale, dropout_gain;
  Dropout dropout;
  int value_dim;
  float soft_cap;

  explicit Inputs(const AttentionInputs& in)
      : q(in.q),
        k(in.k),
        v(in.v),
        visible(in.visible.as<int32_t>()),
        query_places(in.query_places.as<int32_t>()),
        key_places(in.key_places.as<int32_t>()),
        queries(static_cast<int>(in.q.rows)),
        keys(static_cast<int>(in.k.rows)),
        heads(in.heads()),
        kv_heads(in.kv_heads()),
        head_dim(in.head_dim),
        group(in.group),
        head_offset(in.head_offset),
        first_global_head(in.first_global_head),
        scale(in.scale),
        dropout_gain(in.dropout.gain()),
        dropout(in.dropout),
        value_dim(in.value_dim()),
        soft_cap(in.soft_cap) {
    constexpr int64_t kMostTokens = int64_t{1} << 30;
    if (in.q.rows > kMostTokens || in.k.rows > kMostTokens) {
      throw std::length_error("attention on a GPU takes at most 2^30 queries and as many keys");
    }
  }

  WEFT_DEVICE bool drops() const { return dropout.rate > 0; }
  WEFT_DEVICE int kv_head_of(int head) const { return (head + head_offset) / group; }
  WEFT_DEVICE Span heads_reading(int kv_head) const {
    return {max(kv_head * group - head_offset, 0), min((kv_head + 1) * group - head_offset, heads)};
  }
  // One head of the first `rows` rows of a matrix shaped as q or k.
  WEFT_DEVICE View<T> head_of(View<T> view, int head, int rows) const {
    view.rows = rows;
    return columns(view, int64_t{head} * head_dim, head_dim);
  }

  // The same for one shaped as v or as the output.
  WEFT_DEVICE View<T> value_head_of(View<T> view, int head, int rows) const {
    view.rows = rows;
    return columns(view, int64_t{head} * value_dim, value_dim);
  }

  // What the softmax takes of q·k, and that one's slope in the scaled score.
  WEFT_DEVICE float2 score_of(float product) const {
    if (soft_cap == 0) return {product * scale, 1};
    const float share = tanhf(product * __fdividef(scale, soft_cap));
    return {soft_cap * share, fmaf(-share, share, 1)};
  }

  // In these, a query or key beyond the last stands for the last.
  WEFT_DEVICE int64_t statistic_index(int query, int head) const {
    return int64_t{min(query, queries - 1)} * heads + head;
  }
  WEFT_DEVICE uint64_t dropout_row(int query, int head) const {
    const int32_t* place = query_places + int64_t{min(query, queries - 1)} * 2;
    return dropout.row_key(place[0], place[1], first_global_head + head);
  }
  WEFT_DEVICE const int32_t& dropout_column(int key) const {
    return key_places[int64_t{min(key, keys - 1)} * 2 + 1];
  }
  // Word `index` of the places of the keys from `first_key`, of which the odd ones are dropout columns.
  WEFT_DEVICE const int32_t& key_place_word(int first_key, int index) const {
    return key_places[min(2U * first_key + index, 2U * keys - 1)];
  }
  WEFT_DEVICE Span keys_of(int query) const {
    const int32_t* pair = visible + int64_t{min(query, queries - 1)} * 2;
    return {pair[0], pair[1]};
  }
  // Neither column of `visible` decreases, so a key's readers are a span too: from the first query whose keys
  // end after it, up to the first whose keys begin after it. The two searches share their waits for memory.
  WEFT_DEVICE Span queries_of(int key) const {
    key = min(key, keys - 1);
    Span readers{0, 0};
    for (int step = queries == 0 ? 0 : 1 << (31 - __clz(queries)); step > 0; step /= 2) {
      const int end = keys_of(readers.begin + step - 1).end, begin = keys_of(readers.end + step - 1).begin;
      if (end <= key) readers.begin = min(readers.begin + step, queries);
      if (begin <= key) readers.end = min(readers.end + step, queries);
    }
    return readers;
  }
};

// What the backward pass knows of a query in one head.
struct QueryNote {
  float lse;
  float delta;
  uint64_t dropout_row;
};

// lse, delta: [queries, heads]
template <class T>
WEFT_DEVICE QueryNote read_note(const Inputs<T>& in, const float* lse, const float* delta, int query,
                                int head) {
  const int64_t index = in.statistic_index(query, head);
  return {lse[index], delta[index], in.drops() ? in.dropout_row(query, head) : 0};
}

// The notes as [heads, queries]. The kernel for dQ owns queries
// and writes this. The one for dK and dV sweeps over them, and in [queries, heads] would touch a sector for
// each.
struct NotesByHead {
  float* lse;
  float* delta;
  uint64_t* dropout_row;  // Null without dropout.
  int queries;

  // With no architecture, since Hopper may run these kernels too.
  static Tensor allocate(const Queue& queue, const AttentionBackward& call) {
    const int64_t words = call.in.dropout.rate > 0 ? 4 : 2;
    return queue.workspace(call.workspace({DeviceKind::cuda}))
        .reshape(words * call.in.heads(), round_up(call.in.q.rows, kRun));
  }
  NotesByHead(const Tensor& storage, const AttentionInputs& in)
      : lse(storage.as<float>()),
        delta(lse + in.heads() * storage.cols),
        dropout_row(in.dropout.rate > 0 ? reinterpret_cast<uint64_t*>(delta + in.heads() * storage.cols)
                                        : nullptr),
        queries(static_cast<int>(in.q.rows)) {}

  // Each head starts on a sector. A query beyond the last stands for the last.
  WEFT_DEVICE int64_t index(int query, int head) const {
    return int64_t{head} * ((queries + kRun - 1) & -kRun) + min(query, queries - 1);
  }
  WEFT_DEVICE QueryNote read(int query, int head) const {
    const int64_t at = index(query, head);
    return {lse[at], delta[at], dropout_row != nullptr ? dropout_row[at] : 0};
  }
  WEFT_DEVICE void write(const QueryNote& note, int query, int head) const {
    if (query >= queries) return;
    const int64_t at = index(query, head);
    lse[at] = note.lse;
    delta[at] = note.delta;
    if (dropout_row != nullptr) dropout_row[at] = note.dropout_row;
  }
};

// The columns that each of a block's rows meets, in shared memory. Neither bound decreases down the rows.
template <int Rows>
struct Visibility {
  static_assert(Rows <= kThreads);
  Span of_row[Rows];

  // The whole block calls it, and gets the span that holds all the others.
  template <class SpanOfRow>
  WEFT_DEVICE Span fill(const SpanOfRow& span_of_row) {
    if (threadIdx.x < Rows) of_row[threadIdx.x] = span_of_row(static_cast<int>(threadIdx.x));
    __syncthreads();
    return {of_row[0].begin, of_row[Rows - 1].end};
  }
};

// A block's share of the work. Blocks start roughly in order, and under a causal mask the last queries and
// the first keys have the most to do, so those go first, in all heads, and the short blocks fill in at the
// end.
struct Share {
  int first_row;
  int head;
};
WEFT_DEVICE Share share_of_queries(int rows, int heads) {
  return {static_cast<int>((gridDim.x - 1 - blockIdx.x) / heads) * rows,
          static_cast<int>(blockIdx.x % heads)};
}
WEFT_DEVICE Share share_of_keys(int rows, int kv_heads) {
  return {static_cast<int>(blockIdx.x / kv_heads) * rows, static_cast<int>(blockIdx.x % kv_heads)};
}

// One block for each share of `rows` rows in each head, and for each of `parts` in blockIdx.y.
struct Grid {
  int64_t tokens = 0;
  int rows = 0;
  int heads = 0;
  int parts = 1;
};

template <class... Arguments>
void launch_shares(const Queue& queue, const Grid& grid, int shared_bytes, void (*kernel)(Arguments...),
                   const Arguments&... arguments) {
  const int64_t shares = (grid.tokens + grid.rows - 1) / grid.rows * grid.heads;
  if (shares > std::numeric_limits<int32_t>::max()) {
    throw std::length_error("attention over so many tokens and heads needs more than 2^31 blocks");
  }
  launch(queue, kernel, {dim3(static_cast<unsigned>(shares), grid.parts), kThreads, shared_bytes},
         arguments...);
}

}  // namespace flash
}  // namespace weft::cuda::sm80
