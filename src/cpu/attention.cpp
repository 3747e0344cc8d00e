// Tiled attention with an online softmax (Dao, FlashAttention-2, 2023).
//
// Scores are kept transposed, as [keys, queries]: each lane follows one query, so the softmax never sums
// across lanes, and keys and values need no packing. A panel is one head of kTileCols queries. A task is a
// few panels that read the same key/value head, and takes each tile of keys past all of them.
// A register tile multiplies only the queries and keys that meet, so little of a diagonal is done in vain.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>
#include <span>

#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "cpu/attention_panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// One panel's softmax and output over the keys so far.
class ForwardPanel : public Panel {
 public:
  static int64_t floats(int64_t d, int64_t dv) { return (d + padded(std::max(d, dv))) * kTileCols; }

  void start(const Attention& call, PanelPlace place, RowPrefetcher& prefetcher, float* memory) {
    const int64_t d = call.in.head_dim;
    locate(call.in, place, prefetcher);
    q_ = memory;
    out_ = q_ + d * kTileCols;
    read(call.in.q, d, call.in.scale, out_);  // As scratch space.
    to_columns(out_, d, q_);
    maximum_.fill(kMinusInfinity);
    sum_.fill(0);
    if (!call.merge) {
      std::fill_n(out_, count() * padded(value_dim()), 0.0F);
      return;
    }
    read(call.out, value_dim(), 1, out_);
    read_statistic(call.lse, maximum_.data());
    for (int64_t i = 0; i < count(); ++i) sum_[i] = maximum_[i] == kMinusInfinity ? 0 : 1;
  }

  // k and v start at the first of `keys`.
  void extend(Range keys, const float* k, const float* v, float* scores) {
    multiply_by_columns(k, keys, q_, head_dim(), scores);
    for (int64_t lane = 0; lane < count(); lane += kLanes) soften(keys, lane, scores);
    add_weighted_keys(scores, keys, v, value_dim(), out_);
  }

  void finish(const Attention& call) const {
    float* lse = call.lse.as<float>() + queries().begin * call.lse.cols + head();
    for (int64_t i = 0; i < count(); ++i) lse[i * call.lse.cols] = maximum_[i] + std::log(sum_[i]);
    std::array<float, kTileCols> factors;
    for (int64_t lane = 0; lane < count(); lane += kLanes) {
      const Floats sum = load(&sum_[lane]);
      store(hn::IfThenZeroElse(hn::Eq(sum, splat(0)), hn::Div(splat(1), sum)), &factors[lane]);
    }
    write(out_, factors.data(), call.out, value_dim(), false);
  }

 private:
  void scale_output(int64_t lane, Floats factors) {
    const int64_t stride = padded(value_dim());
    std::array<float, kLanes> each;
    store(factors, each.data());
    float* out = out_ + lane * stride;
    for (const float factor : each) {
      for (const float* end = out + stride; out < end; out += kLanes)
        store(hn::Mul(load(out), splat(factor)), out);
    }
  }

  // Turns one vector's scores into weights relative to the new maximum.
  void soften(Range keys, int64_t lane, float* tile) {
    const Range seen = clear_unseen(keys, lane, tile);
    float* const scores = tile + (seen.begin - keys.begin) * kTileCols + lane;
    const int64_t count = seen.size();
    if (const float cap = inputs().soft_cap; cap > 0) {
      for (int64_t j = 0; j < count; ++j)
        store(soft_capped(load(scores + j * kTileCols), cap).value, scores + j * kTileCols);
    }
    if (!all_see(seen, lane)) {
      for (int64_t j = 0; j < count; ++j) {
        float* score = scores + j * kTileCols;
        store(hn::IfThenElse(sees(seen.begin + j, lane), load(score), splat(kMinusInfinity)), score);
      }
    }
    const Floats before = load(&maximum_[lane]);
    Floats even = before, odd = before;
    for (int64_t j = 0; j < count; j += 2) {
      even = hn::Max(even, load(scores + j * kTileCols));
      odd = hn::Max(odd, load(scores + std::min(j + 1, count - 1) * kTileCols));
    }
    const Floats maximum = hn::Max(even, odd);
    const Floats shift = softmax_shift(maximum);
    Floats sum = splat(0);
    for (int64_t j = 0; j < count; ++j) {
      const Floats weight = exponential(hn::Sub(load(scores + j * kTileCols), shift));
      sum = hn::Add(sum, weight);
      store(weight, scores + j * kTileCols);
    }
    if (drops()) {
      const Dropper dropper(inputs().dropout);
      for (int64_t j = 0; j < count; ++j) {
        float* weight = scores + j * kTileCols;
        store(hn::Mul(load(weight), dropper.factor(random(seen.begin + j, lane))), weight);
      }
    }
    const Floats fade = exponential(hn::Sub(before, shift));
    store(maximum, &maximum_[lane]);
    store(hn::MulAdd(load(&sum_[lane]), fade, sum), &sum_[lane]);
    if (!hn::AllTrue(kF32, hn::Eq(fade, splat(1)))) scale_output(lane, fade);
  }

  float* q_;    // [d, kTileCols], scaled
  float* out_;  // [kTileCols, padded dv]
  std::array<float, kTileCols> maximum_, sum_;
};

// Rows of keys, values and their gradients, each [keys, padded d or dv].
struct KeyRows {
  float *k, *v, *dk, *dv;

  KeyRows skip(int64_t of_keys, int64_t of_values) const {
    return {k + of_keys, v + of_values, dk + of_keys, dv + of_values};
  }
};

// One panel's share of the gradients, in five GEMMs for each tile of keys.
class BackwardPanel : public Panel {
 public:
  static int64_t floats(int64_t d, int64_t dv) { return (d + dv + 2 * padded(d) + padded(dv)) * kTileCols; }

  void start(const AttentionBackward& call, PanelPlace place, RowPrefetcher& prefetcher, float* memory) {
    const int64_t d = call.in.head_dim;
    locate(call.in, place, prefetcher);
    q_ = carve(memory, d * kTileCols);
    dout_ = carve(memory, value_dim() * kTileCols);
    q_rows_ = carve(memory, kTileCols * padded(d));
    dout_rows_ = carve(memory, kTileCols * padded(value_dim()));
    dq_ = carve(memory, kTileCols * padded(d));
    read(call.in.q, d, call.in.scale, q_rows_);
    to_columns(q_rows_, d, q_);
    read(call.dout, value_dim(), 1, dout_rows_);
    to_columns(dout_rows_, value_dim(), dout_);
    std::fill_n(dq_, count() * padded(d), 0.0F);
    lse_.fill(0);
    delta_.fill(0);
    read_statistic(call.lse, lse_.data());
    read_statistic(call.delta, delta_.data());
  }

  // `rows` start at the first of `keys`. `weights` and `dscores` are room for [kTileKeys, kTileCols].
  void extend(Range keys, const KeyRows& rows, float* weights, float* dscores) {
    multiply_by_columns(rows.k, keys, q_, head_dim(), weights);
    multiply_by_columns(rows.v, keys, dout_, value_dim(), dscores);
    for (int64_t lane = 0; lane < count(); lane += kLanes)
      inputs().soft_cap > 0 ? differentiate<true>(keys, lane, weights, dscores)
                            : differentiate<false>(keys, lane, weights, dscores);
    add_weighted_queries(weights, keys, dout_rows_, value_dim(), rows.dv);
    add_weighted_queries(dscores, keys, q_rows_, head_dim(), rows.dk);
    add_weighted_keys(dscores, keys, rows.k, head_dim(), dq_);
  }

  void finish(const AttentionBackward& call) const {
    std::array<float, kTileCols> factors;
    factors.fill(call.in.scale);
    write(dq_, factors.data(), call.dq, head_dim(), call.accumulate);
  }

 private:
  // Turns one vector's scores into the weights of the values, and the gradient of those weights into that of
  // the scores.
  template <bool Capped>
  void differentiate(Range keys, int64_t lane, float* weights, float* dscores) const {
    clear_unseen(keys, lane, weights);
    const Range seen = clear_unseen(keys, lane, dscores);
    const Floats lse = load(&lse_[lane]), delta = load(&delta_[lane]);
    const bool masks = !all_see(seen, lane), dropping = drops();
    const Dropper dropper(inputs().dropout);
    for (int64_t key = seen.begin; key < seen.end; ++key) {
      const int64_t at = (key - keys.begin) * kTileCols + lane;
      Tangent score{load(weights + at), splat(1)};
      if constexpr (Capped) score = soft_capped(score.value, inputs().soft_cap);
      Floats probability = exponential(hn::Sub(score.value, lse));
      if (masks) probability = hn::IfThenElseZero(sees(key, lane), probability);
      Floats weight = probability, dprobability = load(dscores + at);
      if (dropping) {
        const Floats factor = dropper.factor(random(key, lane));
        weight = hn::Mul(weight, factor);
        dprobability = hn::Mul(dprobability, factor);
      }
      store(weight, weights + at);
      if constexpr (Capped) probability = hn::Mul(probability, score.slope);
      store(hn::Mul(probability, hn::Sub(dprobability, delta)), dscores + at);
    }
  }

  float *q_, *dout_;                  // [d, kTileCols]; q is scaled
  float *q_rows_, *dout_rows_, *dq_;  // [kTileCols, padded d]
  std::array<float, kTileCols> lse_, delta_;
};

void add_to_box(const float* from, int64_t stride, const Tensor& to, const Box& box) {
  for (int64_t row = box.rows.begin; row < box.rows.end; ++row, from += stride) {
    const Row sums(to.as<float>() + row * to.stride + box.cols.begin);
    for_lanes(box.cols.size(), [&](Lanes at) WEFT_INLINE { sums.add(at, load(from + at.first)); });
  }
}

// A task has added its share to all keys before this one, and so have the earlier tasks of its head.
struct alignas(64) Progress {
  std::atomic<int64_t> key;
};

}  // namespace

void attention(Workers& workers, const Attention& call) {
  const PanelTasks tasks(call.in);
  const int64_t d = call.in.head_dim, dv = call.in.value_dim(), stride = padded(d), value_stride = padded(dv);
  const int64_t floats =
      kTileKeys * (stride + value_stride + kTileCols) + tasks.most_panels() * ForwardPanel::floats(d, dv);
  workers.run(tasks.count(), floats, [&](int64_t index, float* scratch) {
    const PanelTask task = tasks[index];
    RowPrefetcher prefetcher(call.in, task, call.out, tasks[index + workers.threads()], {&call.in.q});
    float* k = carve(scratch, kTileKeys * stride);
    float* v = carve(scratch, kTileKeys * value_stride);
    float* scores = carve(scratch, kTileKeys * kTileCols);
    std::array<ForwardPanel, kMostPanels> storage;
    const std::span panels(storage.data(), task.panels.size());
    for (int64_t i = 0; i < task.panels.size(); ++i) {
      panels[i].start(call, task.place(i), prefetcher, carve(scratch, ForwardPanel::floats(d, dv)));
    }
    for (int64_t first = task.keys.begin; first < task.keys.end; first += kTileKeys) {
      const Box tile = task.tile_at(first, d), value_tile = task.tile_at(first, dv);
      prefetcher.start_tile();
      prefetcher.add_keys(call.in, task, tile.rows.end, call.in.k, call.in.v);
      widen_box(call.in.k, tile, k, stride);
      widen_box(call.in.v, value_tile, v, value_stride);
      for (ForwardPanel& panel : panels) {
        const Range keys = panel.keys().overlap(tile.rows);
        const int64_t skipped = keys.begin - first;
        if (!keys.empty()) panel.extend(keys, k + skipped * stride, v + skipped * value_stride, scores);
      }
    }
    for (ForwardPanel& panel : panels) panel.finish(call);
  });
}

// dk and dv are fp32, and are added to.
// A task owns its rows of dq, but shares those of dk and dv. To fix the order of the additions, it adds to a
// tile of keys only after the previous task of its head has. Both walk the keys at the same pace, and the
// previous one starts earlier and no further back, so there is seldom a wait.
void attention_backward(Workers& workers, const AttentionBackward& call) {
  const PanelTasks tasks(call.in);
  auto* progress = workers.partials<Progress>(tasks.count());
  for (int64_t i = 0; i < tasks.count(); ++i) std::construct_at(progress + i)->key = tasks[i].keys.begin;

  const int64_t d = call.in.head_dim, dv = call.in.value_dim(), stride = padded(d), value_stride = padded(dv);
  const int64_t floats = kTileKeys * 2 * (stride + value_stride + kTileCols) +
                         tasks.most_panels() * BackwardPanel::floats(d, dv);
  workers.run(tasks.count(), floats, [&](int64_t index, float* scratch) {
    const PanelTask task = tasks[index];
    RowPrefetcher prefetcher(call.in, task, call.dq, tasks[index + workers.threads()],
                             {&call.dout, &call.in.q});
    KeyRows rows{};
    for (float** part : {&rows.k, &rows.dk}) *part = carve(scratch, kTileKeys * stride);
    for (float** part : {&rows.v, &rows.dv}) *part = carve(scratch, kTileKeys * value_stride);
    float* weights = carve(scratch, kTileKeys * kTileCols);
    float* dscores = carve(scratch, kTileKeys * kTileCols);
    std::array<BackwardPanel, kMostPanels> storage;
    const std::span panels(storage.data(), task.panels.size());
    for (int64_t i = 0; i < task.panels.size(); ++i) {
      panels[i].start(call, task.place(i), prefetcher, carve(scratch, BackwardPanel::floats(d, dv)));
    }
    for (int64_t first = task.keys.begin; first < task.keys.end; first += kTileKeys) {
      const Box tile = task.tile_at(first, d), value_tile = task.tile_at(first, dv);
      prefetcher.start_tile();
      prefetcher.add_keys(call.in, task, tile.rows.end, call.in.k, call.in.v);
      prefetcher.add_keys(call.in, task, first, call.dk, call.dv);
      widen_box(call.in.k, tile, rows.k, stride);
      widen_box(call.in.v, value_tile, rows.v, value_stride);
      std::fill_n(rows.dk, tile.rows.size() * stride, 0.0F);
      std::fill_n(rows.dv, tile.rows.size() * value_stride, 0.0F);
      for (BackwardPanel& panel : panels) {
        const Range keys = panel.keys().overlap(tile.rows);
        const int64_t skipped = keys.begin - first;
        if (!keys.empty())
          panel.extend(keys, rows.skip(skipped * stride, skipped * value_stride), weights, dscores);
      }
      for (int64_t turn = 0; task.previous >= 0 && progress[task.previous].key < tile.rows.end; ++turn)
        back_off(turn);
      add_to_box(rows.dk, stride, call.dk, tile);
      add_to_box(rows.dv, value_stride, call.dv, value_tile);
      progress[index].key.store(tile.rows.end, std::memory_order_release);
    }
    for (const BackwardPanel& panel : panels) panel.finish(call);
  });
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
