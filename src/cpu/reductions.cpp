// Kernels that sum along rows or columns: norms, bias gradients, attention's delta, and the loss.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <tuple>

#include "cpu/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/reductions.cpp"
#include <hwy/foreach_target.h>

#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// Sums over rows, for which each task keeps its own [count, width] in fp32. The tasks depend on the shape
// alone, so the order of the additions does not depend on the threads.
class ColumnAccumulator {
 public:
  ColumnAccumulator(Workers& workers, const Tensor& x, int64_t count, int64_t width)
      : workers_(workers),
        rows_(x.rows),
        tasks_(std::clamp<int64_t>(std::min(x.size() / kTaskElements, x.rows / 8), 1, kMostTasks)),
        stride_(round_up(width, 16)),
        task_floats_(count * stride_),
        partials_(workers.partials<float>(tasks_ * task_floats_)) {}

  // From one of a task's sums to the next; whole vectors fit.
  int64_t stride() const { return stride_; }

  void gather(Callback<int64_t, float*> add_row) const {
    workers_.run(tasks_, 0, [&](int64_t task, float*) {
      float* sums = partials_ + task * task_floats_;
      std::fill_n(sums, task_floats_, 0.0F);
      const Range rows = part_of(rows_, tasks_, task);
      for (int64_t row = rows.begin; row < rows.end; ++row) add_row(row, sums);
    });
  }

  void add_to(int64_t index, const Tensor& total) const {
    constexpr int64_t kColumns = 256;
    workers_.for_rows(ceil_div(total.cols, kColumns), kColumns * tasks_, [&](int64_t piece) {
      const int64_t first = piece * kColumns;
      const float* sums = partials_ + index * stride_ + first;
      for_lanes(std::min(kColumns, total.cols - first), [&](Lanes at) WEFT_INLINE {
        Floats sum = splat(0);
        for (int64_t task = 0; task < tasks_; ++task)
          sum = hn::Add(sum, load(sums + task * task_floats_ + at.first));
        Row(total.as<float>() + first).add(at, sum);
      });
    });
  }

 private:
  static constexpr int64_t kMostTasks = 64;

  Workers& workers_;
  int64_t rows_, tasks_, stride_, task_floats_;
  float* partials_;
};

HWY_INLINE void add_into(float* sums, Floats values) { store(hn::Add(load(sums), values), sums); }

// Over a run's own terms, or over all its parts.
HWY_INLINE float mean_of(Floats terms, const SplitNorm& split, int64_t index, int64_t width) {
  return split.sums ? split.sums.as<float>()[index] / static_cast<float>(width * split.parts)
                    : sum_of(terms) / static_cast<float>(width);
}

void norm_run(const Norm& call, int64_t row, int64_t group) {
  const int64_t width = call.weight.cols;
  const int64_t index = row * call.rstd.cols + group;
  const Row x(call.x, row, group * width), y(call.y, row, group * width);
  const Row weight(call.weight, 0), bias(call.bias, 0);
  Floats mean = splat(0);
  if (call.mean) {
    Floats sum = splat(0);
    for_lanes(width, [&](Lanes at) WEFT_INLINE { sum = hn::Add(sum, x[at]); });
    call.mean.as<float>()[index] = sum_of(sum) / static_cast<float>(width);
    mean = splat(call.mean.as<float>()[index]);
  }
  Floats squares = splat(0);
  for_lanes(width, [&](Lanes at) WEFT_INLINE {
    const Floats centred = at.pad(hn::Sub(x[at], mean), 0);
    squares = hn::MulAdd(centred, centred, squares);
  });
  const float rstd = 1 / std::sqrt(mean_of(squares, call.split, index, width) + call.epsilon);
  const Floats offset = splat(call.weight_offset);
  call.rstd.as<float>()[index] = rstd;
  for_lanes(width, [&](Lanes at) WEFT_INLINE {
    const Floats normal = hn::Mul(hn::Sub(x[at], mean), splat(rstd));
    y.set(at, hn::MulAdd(normal, hn::Add(weight[at], offset), bias ? bias[at] : splat(0)));
  });
}

// With n the normalised x and g = dy·weight: dx = rstd·(g − mean(g) − n·mean(g·n)). RMSNorm lacks mean(g).
void norm_backward_run(const NormBackward& call, int64_t row, int64_t group, float* dweight, float* dbias) {
  const int64_t width = call.weight.cols;
  const int64_t index = row * call.rstd.cols + group;
  const Row x(call.x, row, group * width), dy(call.dy, row, group * width), weight(call.weight, 0);
  const Row addend(call.addend, row, group * width), dx(call.dx, row, group * width);
  const Floats mean = splat(call.mean ? call.mean.as<float>()[index] : 0);
  const Floats rstd = splat(call.rstd.as<float>()[index]);
  const Floats offset = splat(call.weight_offset);
  Floats sum = splat(0), dot = splat(0);
  for_lanes(width, [&](Lanes at) WEFT_INLINE {
    const Floats normal = hn::Mul(hn::Sub(x[at], mean), rstd);
    const Floats incoming = dy[at];
    const Floats g = hn::Mul(incoming, hn::Add(weight[at], offset));
    sum = hn::Add(sum, g);
    dot = hn::MulAdd(g, normal, dot);
    add_into(dweight + at.first, hn::Mul(incoming, normal));
    if (dbias != nullptr) add_into(dbias + at.first, incoming);
  });
  const Floats mean_g = splat(call.mean ? sum_of(sum) / static_cast<float>(width) : 0);
  const Floats mean_dot = splat(mean_of(dot, call.split, index, width));
  for_lanes(width, [&](Lanes at) WEFT_INLINE {
    const Floats normal = hn::Mul(hn::Sub(x[at], mean), rstd);
    const Floats inner =
        hn::NegMulAdd(normal, mean_dot, hn::MulSub(dy[at], hn::Add(weight[at], offset), mean_g));
    dx.set(at, hn::MulAdd(inner, rstd, addend ? addend[at] : splat(0)));
  });
}

// It may miss a NaN, which then shows in the sum of exponentials.
float maximum_of(Row logits, int64_t count) {
  Floats a = splat(kMinusInfinity), b = a;
  int64_t done = 0;
  for (; done + 2 * kLanes <= count; done += 2 * kLanes) {
    a = hn::Max(a, logits[{done}]);
    b = hn::Max(b, logits[{done + kLanes}]);
  }
  for_lanes(count - done, [&](Lanes at) WEFT_INLINE {
    a = hn::Max(a, at.pad(logits[{done + at.first, at.count}], kMinusInfinity));
  });
  return hn::GetLane(hn::MaxOfLanes(kF32, hn::Max(a, b)));
}

// Returns the sum of exp(logit − maximum), and keeps the terms if there is a place for them. Meanwhile it
// fetches the next row into the cache.
double exponentiate(const Tensor& logits, int64_t row, float maximum, float* terms) {
  const int64_t count = logits.cols, size = size_of(logits.dtype);
  // Short runs are summed in fp32 and their sums in fp64, so the error does not grow with the vocabulary.
  constexpr int64_t kRun = 64 * kLanes;
  const Floats shift = softmax_shift(splat(maximum));
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    const Row run(logits, row, first), next(logits, std::min(row + 1, logits.rows - 1), first);
    Floats sum = splat(0);
    for_lanes(std::min(kRun, count - first), [&](Lanes at) WEFT_INLINE {
      __builtin_prefetch(next.data() + at.first * size, 0, 2);
      const Floats term = at.pad(exponential(hn::Sub(run[at], shift)), 0);
      sum = hn::Add(sum, term);
      if (terms != nullptr) Row(terms + first).set(at, term);
    });
    total += sum_of(sum);
  }
  return total;
}

struct RowStats {
  float maximum = kMinusInfinity;
  double sum = 0;
  float target = 0;
};

RowStats stats_of_row(const Tensor& logits, int64_t row, int64_t target, float* terms) {
  const Row values(logits, row);
  RowStats stats{.maximum = maximum_of(values, logits.cols)};
  if (target >= 0 && target < logits.cols) stats.target = hn::GetLane(values[{target, 1}]);
  stats.sum = exponentiate(logits, row, stats.maximum, terms);
  return stats;
}

RowStats stats_of_shards(const Tensor& shards, int64_t tokens, int64_t row) {
  const float* values = shards.as<float>();
  RowStats stats;
  for (int64_t i = row; i < shards.rows; i += tokens) stats.maximum = std::max(stats.maximum, values[3 * i]);
  for (int64_t i = row; i < shards.rows; i += tokens) {
    stats.sum += values[3 * i + 1] * std::exp(static_cast<double>(values[3 * i]) - stats.maximum);
    stats.target += values[3 * i + 2];
  }
  return stats;
}

// Returns the row's loss and its logsumexp. The row comes from memory once; the later passes find it in the
// cache.
std::pair<double, double> cross_entropy_row(const CrossEntropy& call, int64_t row) {
  const int64_t count = call.logits.cols;
  const Row dlogits(call.dlogits, row);
  const int64_t id = call.targets.as<int32_t>()[row];
  if (id < 0) {
    if (dlogits) std::memset(dlogits.data(), 0, count * size_of(call.dlogits.dtype));
    return {};
  }
  const int64_t target = id - call.first_id;
  // An fp32 gradient has room for the exponentials, which saves computing them twice.
  float* terms =
      !call.stats && call.dlogits.dtype == DType::fp32 ? reinterpret_cast<float*>(dlogits.data()) : nullptr;
  const RowStats stats = call.stats ? stats_of_shards(call.stats, call.logits.rows, row)
                                    : stats_of_row(call.logits, row, target, terms);
  const double lse = std::log(stats.sum) + stats.maximum,
               extra = call.z_loss ? 2 * call.z_coefficient * lse : 0;
  const double scale = call.scale * (call.row_scales ? call.row_scales.as<float>()[row] : 1);
  if (dlogits) {
    const Floats gain = splat(static_cast<float>(scale * (1 + extra) / stats.sum)),
                 shift = splat(stats.maximum);
    const Row source = terms != nullptr ? Row(terms) : Row(call.logits, row);
    for_lanes(count, [&](Lanes at) WEFT_INLINE {
      dlogits.set(at, hn::Mul(terms != nullptr ? source[at] : exponential(hn::Sub(source[at], shift)), gain));
    });
  }
  const double loss = std::log(stats.sum) + (static_cast<double>(stats.maximum) - stats.target);
  if (dlogits && target >= 0 && target < count) {
    dlogits.set({target, 1},
                splat(static_cast<float>((std::expm1(-loss) + extra * std::exp(-loss)) * scale)));
  }
  return {loss, lse};
}

}  // namespace

void add_column_sums(Workers& workers, const ColumnSums& call) {
  const Tensor& x = call.x;
  const ColumnAccumulator columns(workers, x, 1, x.cols);
  columns.gather([&](int64_t row, float* sums) {
    const Row values(x, row);
    for_lanes(x.cols, [&](Lanes at) WEFT_INLINE { add_into(sums + at.first, values[at]); });
  });
  columns.add_to(0, call.sums);
}

void norm(Workers& workers, const Norm& call) {
  workers.for_rows(call.x.rows, call.x.cols, [&](int64_t row) {
    if (call.sum.x) bias_dropout_add_row(call.sum, row, {0, call.x.cols});
    for (int64_t group = 0; group * call.weight.cols < call.x.cols; ++group) norm_run(call, row, group);
    if (call.rope.x) rope_row(call.rope, row);
  });
}

void norm_backward(Workers& workers, const NormBackward& call) {
  const ColumnAccumulator columns(workers, call.x, call.dbias ? 2 : 1, call.weight.cols);
  columns.gather([&](int64_t row, float* sums) {
    if (call.rope.x) rope_row(call.rope, row);
    for (int64_t group = 0; group * call.weight.cols < call.x.cols; ++group) {
      norm_backward_run(call, row, group, sums, call.dbias ? sums + columns.stride() : nullptr);
    }
  });
  columns.add_to(0, call.dweight);
  if (call.dbias) columns.add_to(1, call.dbias);
}

void attention_delta(Workers& workers, const AttentionDelta& call) {
  const int64_t heads = call.delta.cols;
  if (heads == 0) return;
  const int64_t head_dim = call.out.cols / heads;
  workers.for_rows(call.out.rows, call.out.cols, [&](int64_t row) {
    for (int64_t head = 0; head < heads; ++head) {
      const Row out(call.out, row, head * head_dim), dout(call.dout, row, head * head_dim);
      Floats sum = splat(0);
      for_lanes(head_dim, [&](Lanes at) WEFT_INLINE { sum = hn::MulAdd(out[at], dout[at], sum); });
      call.delta.as<float>()[row * heads + head] = sum_of(sum);
    }
  });
}

void softmax_stats(Workers& workers, const SoftmaxStats& call) {
  workers.for_rows(call.logits.rows, call.logits.cols, [&](int64_t row) {
    const RowStats stats =
        stats_of_row(call.logits, row, call.targets.as<int32_t>()[row] - call.first_id, nullptr);
    float* out = call.stats.as<float>() + 3 * row;
    out[0] = stats.maximum;
    out[1] = static_cast<float>(stats.sum);
    out[2] = stats.target;
  });
}

void cross_entropy(Workers& workers, const CrossEntropy& call) {
  const int64_t rows = call.logits.rows;
  double *losses = workers.partials<double>(2 * rows), *lse = losses + rows;
  workers.for_rows(rows, call.logits.cols,
                   [&](int64_t row) { std::tie(losses[row], lse[row]) = cross_entropy_row(call, row); });
  *call.loss.as<double>() += std::accumulate(losses, losses + rows, 0.0);
  if (call.z_loss) *call.z_loss.as<double>() += std::inner_product(lse, lse + rows, lse, 0.0);
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
