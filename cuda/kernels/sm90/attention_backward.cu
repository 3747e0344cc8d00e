// Attention's backward pass in five GEMMs, with the same bits on every run:
//   P = exp(scale·Q·Kᵀ − lse)    dP = dO·Vᵀ    dS = P∘(dP − delta)
//   dQ = scale·dS·K              dK = scale·dSᵀ·Q    dV = Pᵀ·dO
// A block keeps a tile of keys, with its dK and dV in registers, and sweeps over the queries that read it. It
// works on the transposes of P and dS, which are then left operands as they stand.
//
// A patch of dQ gets its terms in the order of the key tiles. The first tile *opens* it with a store, the
// next ones add to it in turn, and the last *closes* it: it fetches the sum, adds its own term and writes the
// result. Key tiles that share a patch are drawn in rising order, so a block waits only for one that already
// runs. All sweep from the last query down, so a block that has once fallen in behind its predecessor need
// not wait again.
#include "cuda/kernels/sm90/attention_backward_prepare.cuh"

namespace weft::cuda::sm90 {
namespace {

// Warps that move patches of dQ, in rotation: a patch takes longer to deliver than to compute.
constexpr int kCouriers = 3;
// Patch number n, of group n % kConsumers, uses the barriers of slot n % kSlots, so that nobody skips a
// phase.
constexpr int kSlots = kConsumers * kCouriers;

// A tile of keys, and the tiles of queries and the heads that read it.
struct Item {
  int key_tile;  // Negative ends the block.
  int kv_head, part, steps;
  Span tiles, heads;
  int opens_from, closes_before;  // Tiles of queries that no earlier, or no later, tile of keys meets.
  bool slides;
};

// Where a sweep stands. Neighbouring key tiles should come to the same queries at about the same time, while
// those and their dQ are in L2. If they start at the same query, that takes the heads varying fastest; under
// a sliding window, the tiles.
struct alignas(8) Place {
  int tile, head;

  static WEFT_DEVICE Place first(const Item& item) { return {item.tiles.end - 1, item.heads.begin}; }
  WEFT_DEVICE void advance(const Item& item) {
    if (item.slides) {
      if (tile-- == item.tiles.begin) tile = item.tiles.end - 1, ++head;
    } else if (++head == item.heads.end) {
      head = item.heads.begin, --tile;
    }
  }
};

template <class T, int D>
struct Shared {
  static constexpr int kKeyStages = D == 64 ? 2 : 1, kStages = D == 64 ? 2 : 3;
  Tile<T, kKeys, D> k[kKeyStages], v[kKeyStages];
  Tile<T, kQueries<D>, D> q[kStages], dout[kStages];
  Tile<T, kKeys, kQueries<D>> ds[2];
  Patch dq[kConsumers];
  Notes<D> notes[kStages];
  Place place[kStages];
  Item item[2];
  Ring<2> item_ring;
  Ring<kKeyStages> key_ring;
  Ring<kStages> query_ring;
  Barrier ds_full[2], dq_full[kSlots], dq_empty[kSlots], dq_fetched[kConsumers];
};

// Writes straight into shared memory, since the loading thread has too few registers for a copy.
template <int D>
WEFT_DEVICE void draw_item(Item& item, const Parameters<D>& p) {
  const Inputs& in = p.call.in;
  const auto [position, strand] = p.schedule.draw();
  const int key_tile = item.key_tile = position < 0 ? -1 : p.order[position];
  if (key_tile < 0) return;
  item.kv_head = strand / p.parts, item.part = strand % p.parts;
  const int first_head = strand * (in.group / p.parts) - in.head_offset;
  item.heads = {max(first_head, 0), min(first_head + in.group / p.parts, p.heads)};
  const Span* readers = p.readers + key_tile * kKeys;
  const int begin = readers[0].begin, end = readers[kKeys - 1].end;
  const int earlier_end = key_tile == 0 ? 0 : readers[-1].end;
  const int later_begin = key_tile == p.schedule.tiles - 1 ? in.q.rows : readers[kKeys].begin;
  item.slides = *p.slides != 0;
  item.tiles = tiles_of({begin, end}, p);
  const Span neighbours = tiles_of({later_begin, earlier_end}, p);
  item.opens_from = neighbours.end, item.closes_before = neighbours.begin;
  item.steps = max(item.tiles.end - item.tiles.begin, 0) * max(item.heads.end - item.heads.begin, 0);
}

template <class T, int D>
WEFT_DEVICE void load(Shared<T, D>& shared, const Parameters<D>& p) {
  for (unsigned items = 0, key_uses = 0, step = 0;; ++items) {
    Barrier& item_full = shared.item_ring.claim(items);
    Item& item = shared.item[items % 2];
    draw_item(item, p);
    item_full.arrive();
    if (item.key_tile < 0) return;

    const auto load_keys = [&] {
      Barrier& full = shared.key_ring.claim(key_uses);
      const unsigned stage = key_uses++ % shared.kKeyStages;
      full.arrive_expecting(2 * sizeof(shared.k[0]));
      shared.k[stage].load(p.k, item.key_tile * kKeys, item.kv_head * D, full);
      shared.v[stage].load(p.v, item.key_tile * kKeys, item.kv_head * D, full);
    };
    Place at = Place::first(item);
#pragma unroll 1
    for (int i = 0; i < item.steps; ++i, ++step) {
      // With one stage of keys, a buffer for queries is free sooner.
      if (i == 0 && shared.kKeyStages > 1) load_keys();
      Barrier& full = shared.query_ring.claim(step);
      const unsigned stage = step % shared.kStages;
      shared.place[stage] = at;
      full.arrive_expecting(2 * sizeof(shared.q[0]) + sizeof(Notes<D>));
      shared.q[stage].load(p.q, at.tile * kQueries<D>, at.head * D, full);
      shared.dout[stage].load(p.dout, at.tile * kQueries<D>, at.head * D, full);
      bulk_load(&shared.notes[stage], &p.notes[at.head * p.query_tiles + at.tile], sizeof(Notes<D>), full);
      if (i == 0 && shared.kKeyStages == 1) load_keys();
      at.advance(item);
    }
  }
}

// Moves the block's n-th patch between shared memory and p.dq[index].
template <class T, int D>
WEFT_DEVICE void carry_patch(Shared<T, D>& shared, const Parameters<D>& p, unsigned n, unsigned index,
                             int key_tile, bool opens, bool closes) {
  Patch& patch = shared.dq[n % kConsumers];
  if (!opens) {
    while (load_acquire(p.next_tile + index) != key_tile) {
    }
    fence_global_proxy();
  }
  if (closes) {
    // The group's last patch, a lap on so as not to be negative.
    const unsigned before = n + kSlots - kConsumers;
    shared.dq_empty[before % kSlots].wait(before / kSlots - 1);
    shared.dq_fetched[n % kConsumers].arrive_expecting(opens ? 0 : sizeof(Patch));
    if (!opens) bulk_load(&patch, p.dq + index, sizeof(Patch), shared.dq_fetched[n % kConsumers]);
  }
  shared.dq_full[n % kSlots].wait(n / kSlots);
  if (closes) return shared.dq_empty[n % kSlots].arrive();
  if (opens) {
    bulk_store(p.dq + index, &patch, sizeof(Patch));
  } else {
    bulk_add_floats(p.dq + index, &patch, sizeof(Patch));
  }
  commit_stores();
  await_store_sources();
  shared.dq_empty[n % kSlots].arrive();
  await_stores();
  fence_global_proxy();
  store_release(p.next_tile + index, key_tile + 1);
}

template <class T, int D>
WEFT_DEVICE void carry(Shared<T, D>& shared, const Parameters<D>& p, unsigned courier) {
  for (unsigned items = 0, n = 0;; ++items) {
    shared.item_ring.await(items);
    const Item& item = shared.item[items % 2];
    if (item.key_tile < 0) return;
    Place at = Place::first(item);
#pragma unroll 1
    for (int i = 0; i < kConsumers * item.steps; ++i, ++n) {
      if (n % kCouriers == courier) {
        carry_patch(shared, p, n, (at.head * p.query_tiles + at.tile) * kConsumers + n % kConsumers,
                    item.key_tile, at.tile >= item.opens_from, at.tile < item.closes_before);
      }
      if (n % kConsumers == kConsumers - 1) at.advance(item);
    }
    shared.item_ring.release(items);
  }
}

// A computing warpgroup, which owns 64 keys. Its patch of dQ needs the other group's dS too, so it is
// computed a step late, and the groups need not keep in step.
template <class T, int D>
struct Worker {
  Shared<T, D>& shared;
  const Parameters<D>& p;
  const int warp;  // Among the computing ones.
  const Turns turns{group()};
  unsigned items = 0, key_uses = 0, step = 0, fetches = 0;
  int closes_before;
  Place earlier;  // Of the step before.
  Span spans[2];
  Sums<D> dk, dv;

  WEFT_DEVICE void run() {
    for (;; ++items) {
      shared.item_ring.await(items);
      const int key_tile = uniform(item().key_tile);
      if (key_tile < 0) return;
      const int steps = uniform(item().steps), first_key = key_tile * kKeys + group() * kWarpgroupRows;
      dk = {}, dv = {};
      if (steps > 0) sweep(first_key, steps);

      const int kv_head = item().kv_head, part = item().part;
      __syncwarp();
      shared.item_ring.release(items);
      if (p.parts > 1) {
        const int strip = (kv_head * p.schedule.tiles + key_tile) * kConsumers + group();
        p.dk_dv[2 * strip * p.parts + part].write(dk);
        p.dk_dv[(2 * strip + 1) * p.parts + part].write(dv);
      } else if (steps > 0 || !p.call.accumulate) {
        store_gradient<T>(p.call.dk, p.call.accumulate, dk, first_key, kv_head * D, p.call.in.scale);
        store_gradient<T>(p.call.dv, p.call.accumulate, dv, first_key, kv_head * D, 1);
      }
    }
  }

  WEFT_DEVICE int group() const { return warp >> 2; }
  WEFT_DEVICE const Item& item() const { return shared.item[items % 2]; }
  WEFT_DEVICE Operand<kKeys> k() const { return shared.k[key_uses % shared.kKeyStages].operand(); }
  WEFT_DEVICE Operand<kKeys> v() const { return shared.v[key_uses % shared.kKeyStages].operand(); }

  WEFT_DEVICE void sweep(int first_key, int steps) {
    closes_before = uniform(item().closes_before);
    spans[0] = p.readers[first_key + lane_row()], spans[1] = p.readers[first_key + lane_row() + 8];
    shared.key_ring.await(key_uses);
    advance<false>();
#pragma unroll 1
    for (int i = 1; i < steps; ++i) advance<true>();

    Sums<64> dq;
    await_earlier_ds();
    start_earlier_dq(dq);
    wgmma_wait<0>(dq);
    shared.key_ring.release(key_uses++);
    deliver_earlier_dq(dq);
    hand_to_tma();
    announce_earlier_dq();
  }

  template <bool HasEarlier>
  WEFT_DEVICE void advance() {
    const unsigned stage = step % shared.kStages;
    const auto q = shared.q[stage].operand(), dout = shared.dout[stage].operand();
    // The note on the column of element i.
    const auto note = [](const float* notes, int i) {
      const float2 pair = reinterpret_cast<const float2*>(notes)[i / 4 * 4 + lane_index() % 4];
      return i % 2 == 0 ? pair.x : pair.y;
    };
    Sums<kQueries<D>> s, dp;
    Fragments<T, kQueries<D>> weights, ds;
    shared.query_ring.await(step);
    turns.await();
    start_dot<T, D>(s, k().from(group() * kWarpgroupRows, 0), q);
    start_dot<T, D>(dp, v().from(group() * kWarpgroupRows, 0), dout);
    const Place at{uniform(shared.place[stage].tile), uniform(shared.place[stage].head)};

    wgmma_wait<1>(s);
    mask(s, spans, at.tile * kQueries<D>);
#pragma unroll
    for (int i = 0; i < s.kCount; ++i) {
      s.at[i] = fast_exp2(fmaf(s.at[i], p.scale_log2, -note(shared.notes[stage].lse, i)));
    }
    pin(s.at);
    turns.pass();
    if constexpr (HasEarlier) await_earlier_ds();  // Which also frees the buffer for this step's dS.

    wgmma_wait<0>(dp);
#pragma unroll
    for (int i = 0; i < s.kCount; ++i) dp.at[i] = s.at[i] * (dp.at[i] - note(shared.notes[stage].delta, i));
    ds.round(dp);
    weights.round(s);
    // Before dQ starts, or ptxas computes dS beside it, and spills.
    shared.ds[step % 2].write(ds, warp * 16);

    Sums<64> dq;
    if constexpr (HasEarlier) start_earlier_dq(dq);
    start_adding_product(dv, weights, dout);
    start_adding_product(dk, ds, q);
    if constexpr (HasEarlier) {
      wgmma_wait<2>(dq);
      deliver_earlier_dq(dq);
    }
    hand_to_tma();
    // Only now, since it also says that the earlier dS has been read.
    if (lane_index() == 0) shared.ds_full[step % 2].arrive();
    if constexpr (HasEarlier) announce_earlier_dq();
    wgmma_wait<0>(dk, dv);
    shared.query_ring.release(step++);
    earlier = at;
  }

  WEFT_DEVICE void await_earlier_ds() { shared.ds_full[(step - 1) % 2].wait((step - 1) / 2); }
  WEFT_DEVICE void start_earlier_dq(Sums<64>& dq) {
    start_transposed_product<T>(dq, shared.ds[(step - 1) % 2].operand().from(0, patch_row<D>(group())),
                                k().from(0, patch_col<D>(group())));
  }
  WEFT_DEVICE void deliver_earlier_dq(const Sums<64>& dq) {
    const auto [tile, head] = earlier;
    if (tile >= closes_before) {
      const unsigned before = step + kCouriers - 2;  // The step of the group's last patch, a lap on.
      shared.dq_empty[before % kCouriers * kConsumers + group()].wait(before / kCouriers - 1);
      return shared.dq[group()].write(dq);
    }
    shared.dq_fetched[group()].wait(fetches++);
    Sums<64> sum = dq;
    if (tile < item().opens_from) shared.dq[group()].add_to(sum);
    store_gradient<T>(p.call.dq, p.call.accumulate, sum, tile * kQueries<D> + patch_row<D>(group()),
                      head * D + patch_col<D>(group()), p.call.in.scale);
  }
  WEFT_DEVICE void announce_earlier_dq() {
    if (lane_index() == 0) shared.dq_full[(step - 1) % kCouriers * kConsumers + group()].arrive();
  }
};

template <class T, int D>
__global__ void __launch_bounds__(kBlockThreads, 1)
    attention_backward_kernel(const __grid_constant__ Parameters<D> p) {
  auto& shared = shared_memory<Shared<T, D>>();
  if (threadIdx.x == 0) {
    shared.item_ring.init(kConsumerWarps + kCouriers);
    shared.key_ring.init(kConsumerWarps);
    shared.query_ring.init(kConsumerWarps);
    for (Barrier& barrier : shared.ds_full) barrier.init(kConsumerWarps);
    for (Barrier& barrier : shared.dq_full) barrier.init(kConsumerWarps / kConsumers);
    for (Barrier& barrier : shared.dq_empty) barrier.init(1);
    for (Barrier& barrier : shared.dq_fetched) barrier.init(1);
    fence_shared_proxy();
  }
  __syncthreads();
  const int warp = uniform(threadIdx.x / 32);
  if (warp < 4) {
    shrink_registers<kProducerRegisters>();
    if (warp == 0) {
      if (elected()) load(shared, p);
    } else if (lane_index() == 0) {
      carry(shared, p, warp - 1);
    }
  } else {
    grow_registers<kConsumerRegisters>();
    Worker<T, D>{shared, p, warp - 4}.run();
  }
}

// How many other items should be drawn between a key tile and its successor, if there are enough chains.
constexpr int kLead = 48;

template <class T, int D>
void run_backward(const Queue& queue, const AttentionBackward& call) {
  const Inputs in = inputs_of(call.in);
  const int key_tiles = ceil_div(in.k.rows, kKeys), key_items = key_tiles * call.in.kv_heads();
  const int parts = hopper::attention_parts(call.in, queue.multiprocessors);
  const int strands = call.in.kv_heads() * parts, section = HeadSchedule::section_for(strands);
  Parameters<D> p{.call = {in, matrix_of(call.dout), call.lse.as<float>(), call.delta.as<float>(),
                           matrix_of(call.dq), matrix_of(call.dk), matrix_of(call.dv), call.accumulate},
                  .schedule = {queue.tickets, key_tiles, strands, section},
                  .heads = call.in.heads(),
                  .query_tiles = ceil_div(in.q.rows, kQueries<D>),
                  .parts = parts,
                  .scale_log2 = in.scale * kLog2E,
                  .bundle = ceil_div(kLead, section)};
  const int query_items = p.heads * p.query_tiles, strips = parts > 1 ? key_items * kConsumers * 2 : 0;
  if (query_items > 0 && key_items > 0) {
    p.q = tensor_map(in.q, kQueries<D>), p.dout = tensor_map(p.call.dout, kQueries<D>);
    p.k = tensor_map(in.k, kKeys), p.v = tensor_map(in.v, kKeys);
  }

  const Tensor workspace = queue.workspace(hopper::workspace_bytes(call.in, parts));
  std::byte* next = workspace.data;
  const auto take = [&]<class Element>(Element*& pointer, int64_t count) {
    pointer = reinterpret_cast<Element*>(next);
    next += count * sizeof(Element);
  };
  take(p.dq, int64_t{query_items} * kConsumers);  // The most strictly aligned come first.
  take(p.dk_dv, int64_t{strips} * parts);
  take(p.notes, query_items);
  take(p.readers, key_tiles * kKeys);
  take(p.next_tile, int64_t{query_items} * kConsumers);
  take(p.order, key_tiles);
  take(p.chained, key_tiles);
  take(p.slides, 1);

  const int preparing = 1 + ceil_div(key_tiles * kKeys, kPrepareThreads) + query_items;
  launch(queue, attention_backward_prepare_kernel<T, D>, {dim3(preparing), kPrepareThreads}, p);
  launch(queue, attention_backward_kernel<T, D>,
         {p.schedule.blocks(queue), kBlockThreads, sizeof(Shared<T, D>)}, p);
  launch(queue, attention_backward_join_kernel<T, D>, {dim3(strips), kWarpgroupThreads}, p);
}

}  // namespace

void attention_backward(const Queue& queue, const AttentionBackward& call) {
  with_head_type(call.in,
                 [&]<class T, int D>(T, std::integral_constant<int, D>) { run_backward<T, D>(queue, call); });
}

}  // namespace weft::cuda::sm90
