// Attention's forward pass, after FlashAttention-3 (Shah et al., 2024). One block stays on each
// multiprocessor and works through items without draining its pipeline between them.
//
// Q stays in registers across a loop of wgmmas, a pattern that ptxas 13.0 has miscompiled in another kernel.
// scripts/check_sass.py looks for that fault here.
#include "cuda/kernels/sm90/attention.cuh"

namespace weft::cuda::sm90 {
namespace {

constexpr int kQueries = kConsumers * kWarpgroupRows;

struct Call {
  Inputs in;
  Matrix out;
  float* lse;  // [queries, heads]
  bool merge;
};

struct Parameters {
  CUtensorMap q, k, v, out;
  Call call;
  HeadSchedule schedule;
};

// A tile of queries in one head, and the keys that it meets.
struct alignas(16) Item {
  int first_query, head, first_key;
  int steps;  // Tiles of keys. Zero ends the block.
};

template <class T, int D>
struct Shared {
  static constexpr int kStages = D == 64 ? 4 : 2;
  Tile<T, kQueries, D> q;  // Free again as soon as it is in registers.
  Tile<T, kKeys, D> k[kStages], v[kStages];
  Tile<T, 16, D> out[kConsumerWarps];
  Item item;  // Travels with q.
  Ring<1> q_ring;
  Ring<kStages> k_ring, v_ring;
};

// How a row is stored: own·sums, plus earlier·(what is there) when extending.
struct Weights {
  float own;
  float earlier;
};

// Stores a warpgroup's sums at (first_row, first_col) of an fp32 matrix, straight from registers.
template <int Cols>
WEFT_DEVICE void store_floats(const Matrix& to, bool extend, const Sums<Cols>& sums, int first_row,
                              int first_col, const Weights (&weights)[2]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + lane_row() + 8 * half;
    if (row >= to.rows) continue;
    float* const start = static_cast<float*>(to.data) + row * to.stride + first_col;
    float2* const pairs = reinterpret_cast<float2*>(start) + lane_index() % 4;
    float2 earlier[Cols / 8] = {};  // All are read before any is written, so that the loads overlap.
#pragma unroll
    for (int i = 0; i < Cols / 8; ++i) {
      if (extend) earlier[i] = pairs[4 * i];
    }
#pragma unroll
    for (int i = 0; i < Cols / 8; ++i) {
      const float* own = sums.at + 4 * i + 2 * half;
      pairs[4 * i] = {fmaf(earlier[i].x, weights[half].earlier, own[0] * weights[half].own),
                      fmaf(earlier[i].y, weights[half].earlier, own[1] * weights[half].own)};
    }
  }
}

// A running softmax over a lane's two rows, in base 2.
struct Softmax {
  // The peak is a whole number, so moving it changes only the weights' exponents and not how they round. It
  // can therefore trail the true maximum, and after an item's first tile it hardly ever moves.
  static constexpr float kSlack = 8;
  static constexpr float kLowest = std::numeric_limits<float>::lowest();  // Finite, to avoid ∞ − ∞.
  float peak[2] = {kLowest, kLowest};
  float sum[2] = {0, 0};  // Of 2^(scaled score − peak), over this lane's columns alone.
  float decay[2] = {1, 1};

  // Turns scores into weights. If it returns true, the output so far must be multiplied by `decay`.
  WEFT_DEVICE bool advance(Sums<kKeys>& scores, float scale) {
    float tops[] = {scores.at[0], scores.at[1], scores.at[2], scores.at[3]};
#pragma unroll
    for (int i = 4; i < scores.kCount; ++i) tops[i % 4] = fmaxf(tops[i % 4], scores.at[i]);
    float top[] = {fmaxf(tops[0], tops[1]) * scale, fmaxf(tops[2], tops[3]) * scale};
    const bool moves = __any_sync(kAllLanes, top[0] > peak[0] + kSlack || top[1] > peak[1] + kSlack);
    if (moves) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        top[half] = fmaxf(top[half], __shfl_xor_sync(kAllLanes, top[half], 1));
        top[half] = fmaxf(top[half], __shfl_xor_sync(kAllLanes, top[half], 2));
        const float new_peak = fmaxf(peak[half], ceilf(top[half]));
        decay[half] = fast_exp2(peak[half] - new_peak);
        peak[half] = new_peak;
        sum[half] *= decay[half];
      }
    }
#pragma unroll
    for (int i = 0; i < scores.kCount; ++i) {
      scores.at[i] = fast_exp2(fmaf(scores.at[i], scale, -peak[scores.half(i)]));
      sum[scores.half(i)] += scores.at[i];
    }
    return moves;
  }

  // Writes a row's lse, or merges into it, and gives the weights of its output.
  WEFT_DEVICE Weights finish(int half, float* lse, bool exists, bool merge) const {
    float total = sum[half] + __shfl_xor_sync(kAllLanes, sum[half], 1);
    total += __shfl_xor_sync(kAllLanes, total, 2);
    float top = peak[half];
    Weights weights{1, 0};
    if (merge) {
      const float earlier = exists ? *lse * kLog2E : -kInfinity;
      __syncwarp();  // The row's other lanes have read it.
      top = fmaxf(top, earlier);
      weights = {fast_exp2(peak[half] - top), fast_exp2(earlier - top)};
      total = fmaf(total, weights.own, weights.earlier);
    }
    if (exists && lane_index() % 4 == 0) *lse = (top + __log2f(total)) * kLn2;
    const float inverse = total == 0 ? 0 : __fdividef(1, total);
    return {weights.own * inverse, weights.earlier * inverse};
  }
};

// Loads in the order of use, in which V is one step behind K, even from one item to the next.
template <class T, int D>
WEFT_DEVICE void load(Shared<T, D>& shared, const Parameters& p) {
  const Inputs& in = p.call.in;
  unsigned step = 0;
  int v_row = 0, v_col = 0;
  const auto load_earlier_v = [&] {
    if (step == 0) return;
    Barrier& full = shared.v_ring.claim(step - 1);
    full.arrive_expecting(sizeof(shared.v[0]));
    shared.v[(step - 1) % shared.kStages].load(p.v, v_row, v_col, full);
  };
  for (unsigned items = 0;; ++items) {
    const auto [tile, head] = p.schedule.draw();
    if (tile < 0) {
      load_earlier_v();
      Barrier& q_full = shared.q_ring.claim(items);
      shared.item = {};
      return q_full.arrive();
    }
    const int first = (p.schedule.tiles - 1 - tile) * kQueries;  // Causal: the last have the most to do.
    const int begin = in.visible[first].begin, end = in.visible[min(first + kQueries, in.q.rows) - 1].end;
    // An item without keys takes one step beyond the last key, where all is zero and masked.
    const Item item = begin < end ? Item{first, head, begin, ceil_div(end - begin, kKeys)}
                                  : Item{first, head, in.k.rows + 1, 1};
    Barrier& q_full = shared.q_ring.claim(items);
    shared.item = item;
    q_full.arrive_expecting(sizeof(shared.q));
    shared.q.load(p.q, first, head * D, q_full);

    const int col = (head + in.head_offset) / in.group * D;
#pragma unroll 1
    for (int i = 0; i < item.steps; ++i, ++step) {
      const int row = item.first_key + i * kKeys;
      Barrier& full = shared.k_ring.claim(step);
      full.arrive_expecting(sizeof(shared.k[0]));
      shared.k[step % shared.kStages].load(p.k, row, col, full);
      load_earlier_v();
      v_row = row, v_col = col;
    }
  }
}

// A computing warpgroup, which owns 64 queries.
template <class T, int D>
struct Worker {
  Shared<T, D>& shared;
  const Parameters& p;
  const int warp;  // Among the computing ones.
  const Turns turns{group()};
  unsigned items = 0, step = 0;
  Item item;
  Span spans[2];
  Softmax softmax;
  Fragments<T, D> q;
  Fragments<T, kKeys> weights;  // Of the step before.
  Sums<D> out{};

  WEFT_DEVICE void run() {
    if (!take_item()) return;
    advance<false>(0);
    for (bool more = true; more;) {
#pragma unroll 1
      for (int i = 1; i < item.steps; ++i) {
        if (advance<true>(i)) {
#pragma unroll
          for (int j = 0; j < out.kCount; ++j) out.at[j] *= softmax.decay[out.half(j)];
        }
      }
      // An item's last GEMM runs beside the next item's first, so the tensor cores do not drain.
      const Item done = item;
      const Softmax totals = softmax;
      more = take_item();
      if (more) {
        advance<true>(0);
      } else {
        start_output();
        wgmma_wait<0>(out);
      }
      finish(done, totals);
    }
    await_store_sources();
  }

  WEFT_DEVICE int group() const { return warp >> 2; }

  WEFT_DEVICE bool take_item() {
    shared.q_ring.await(items);
    const Item next = shared.item;
    item = {uniform(next.first_query), uniform(next.head), uniform(next.first_key), uniform(next.steps)};
    if (item.steps == 0) return false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = item.first_query + group() * kWarpgroupRows + lane_row() + 8 * half;
      spans[half] = p.call.in.visible[min(query, p.call.in.q.rows - 1)];
    }
    shared.q.read(q, warp * 16);
    q.pin();
    __syncwarp();
    shared.q_ring.release(items++);
    softmax = {};
    return true;
  }

  WEFT_DEVICE void start_output() {
    shared.v_ring.await(step - 1);
    start_adding_product(out, weights, shared.v[(step - 1) % shared.kStages].operand());
  }

  // Weighs the item's i-th tile of keys, while the step before is added to the output.
  template <bool HasEarlier>
  WEFT_DEVICE bool advance(int i) {
    Sums<kKeys> scores;
    shared.k_ring.await(step);
    turns.await();
    start_dot(scores, q, shared.k[step % shared.kStages].operand());
    if constexpr (HasEarlier) start_output();
    turns.pass();
    wgmma_wait<HasEarlier ? 1 : 0>(scores);
    shared.k_ring.release(step);
    mask(scores, spans, item.first_key + i * kKeys);
    const bool moved = softmax.advance(scores, p.call.in.scale * kLog2E);
    if constexpr (HasEarlier) {
      wgmma_wait<0>(out);
      shared.v_ring.release(step - 1);
    }
    weights.round(scores);
    ++step;
    return moved;
  }

  WEFT_DEVICE void finish(const Item& done, const Softmax& totals) {
    const Call& call = p.call;
    const int first_row = done.first_query + group() * kWarpgroupRows;
    Weights factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = first_row + lane_row() + 8 * half;
      float* const lse = call.lse + int64_t{query} * p.schedule.heads + done.head;
      factors[half] = totals.finish(half, lse, query < call.in.q.rows, call.merge);
    }
    if (call.out.is_fp32()) {
      store_floats(call.out, call.merge, out, first_row, done.head * D, factors);
    } else {
      // Each warp has its own way out through shared memory, so no warp waits for another.
#pragma unroll
      for (int i = 0; i < out.kCount; ++i) out.at[i] *= factors[out.half(i)].own;
      Fragments<T, D> rounded;
      rounded.round(out);
      if (lane_index() == 0) await_store_sources();
      __syncwarp();
      shared.out[warp].write(rounded, 0);
      hand_to_tma();
      if (lane_index() == 0) {
        shared.out[warp].store(p.out, done.first_query + warp * 16, done.head * D);
        commit_stores();
      }
    }
    out = {};
  }
};

template <class T, int D>
__global__ void __launch_bounds__(kBlockThreads, 1)
    attention_forward_kernel(const __grid_constant__ Parameters p) {
  auto& shared = shared_memory<Shared<T, D>>();
  if (threadIdx.x == 0) {
    shared.q_ring.init(kConsumerWarps);
    shared.k_ring.init(kConsumerWarps);
    shared.v_ring.init(kConsumerWarps);
    fence_shared_proxy();
  }
  __syncthreads();
  const int warp = uniform(threadIdx.x / 32);
  if (warp < 4) {
    shrink_registers<kProducerRegisters>();
    if (warp == 0 && elected()) load(shared, p);
  } else {
    grow_registers<kConsumerRegisters>();
    Worker<T, D>{shared, p, warp - 4}.run();
  }
}

}  // namespace

void attention(const Queue& queue, const Attention& call) {
  if (call.out.size() == 0) return;
  const Inputs in = inputs_of(call.in);
  const Matrix out = matrix_of(call.out);
  // Without keys, only rows beyond the first are asked for, and read as zeros.
  const Matrix none{in.q.data, in.q.stride, 1, in.q.cols};
  const int heads = call.in.heads();
  const int section = std::min(heads, in.group * HeadSchedule::section_for(call.in.kv_heads()));
  const Parameters p{tensor_map(in.q, kQueries),
                     tensor_map(in.k.rows > 0 ? in.k : none, kKeys),
                     tensor_map(in.k.rows > 0 ? in.v : none, kKeys),
                     out.is_fp32() ? CUtensorMap{} : tensor_map(out, 16),
                     {in, out, call.lse.as<float>(), call.merge},
                     {queue.tickets, ceil_div(in.q.rows, kQueries), heads, section}};
  with_head_type(call.in, [&]<class T, int D>(T, std::integral_constant<int, D>) {
    launch(queue, attention_forward_kernel<T, D>,
           {p.schedule.blocks(queue), kBlockThreads, sizeof(Shared<T, D>)}, p);
  });
}

}  // namespace weft::cuda::sm90
