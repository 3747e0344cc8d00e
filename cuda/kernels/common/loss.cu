// Cross entropy. A block takes a row of logits: one pass for the softmax's statistics, one for the gradient.
#include <cfloat>

#include "cuda/kernels/common/grid.cuh"
#include "cuda/kernels/common/loss.cuh"

namespace weft::cuda {
namespace {

struct RowStats {
  float maximum = -INFINITY;
  float sum = 0;  // Of exp(logit − maximum).
  float target_logit = 0;
};

// Every thread reads the target's logit before the barriers in here, so the gradient may then overwrite it.
template <class T>
WEFT_DEVICE RowStats scan_row(const View<T>& logits, int64_t row, int64_t target_col) {
  if (logits.cols == 0) return {};
  const float target_logit =
      target_col >= 0 && target_col < logits.cols ? static_cast<float>(logits(row, target_col)) : 0.0F;
  float maximum = -FLT_MAX;  // Finite, so that a thread with no logits subtracts no infinities.
  float sum = 0;
  for (int64_t col = threadIdx.x * kRun; col < logits.cols; col += kBlockThreads * kRun) {
    Run run = logits.load(row, col);
    const float earlier = maximum;
    each([&](int i) {
      if (col + i >= logits.cols) run.at[i] = -INFINITY;
      maximum = fmaxf(maximum, run.at[i]);
    });
    sum *= expf(earlier - maximum);
    each([&](int i) { sum += expf(run.at[i] - maximum); });
  }
  const float row_maximum = block_max(maximum);
  return {row_maximum, block_sum(sum * expf(maximum - row_maximum)), target_logit};
}

WEFT_DEVICE RowStats merge_shards(const View<float>& stats, int64_t row, int64_t tokens) {
  RowStats merged;
  for (int64_t at = row; at < stats.rows; at += tokens) merged.maximum = fmaxf(merged.maximum, stats(at, 0));
  for (int64_t at = row; at < stats.rows; at += tokens) {
    merged.sum += stats(at, 1) * expf(stats(at, 0) - merged.maximum);
    merged.target_logit += stats(at, 2);
  }
  return merged;
}

template <class T>
__global__ void softmax_stats_kernel(View<T> logits, View<int32_t> targets, int64_t first_id,
                                     View<float> stats) {
  for (int64_t row = blockIdx.x; row < logits.rows; row += gridDim.x) {
    const RowStats found = scan_row(logits, row, targets(row, 0) - first_id);
    if (threadIdx.x != 0) continue;
    stats(row, 0) = found.maximum;
    stats(row, 1) = found.sum;
    stats(row, 2) = found.target_logit;
  }
}

template <class T>
__global__ void cross_entropy_kernel(View<T> logits, View<int32_t> targets, int64_t first_id,
                                     View<float> stats, View<T> dlogits, LossTerms terms) {
  for (int64_t row = blockIdx.x; row < logits.rows; row += gridDim.x) {
    const bool has_target = targets(row, 0) >= 0;
    const int64_t target_col = targets(row, 0) - first_id;
    RowStats found;
    if (has_target) found = stats ? merge_shards(stats, row, logits.rows) : scan_row(logits, row, target_col);
    const float log_sum = has_target ? logf(found.sum) : 0.0F;
    const double maximum = has_target ? found.maximum : 0.0;
    if (threadIdx.x == 0) terms.store(row, log_sum + (maximum - found.target_logit), log_sum + maximum);
    if (!dlogits) continue;
    const float scale = terms.scale_of(row),
                share = scale * terms.softmax_gain(log_sum + found.maximum) / found.sum;
    for (int64_t col = threadIdx.x * kRun; col < logits.cols; col += kBlockThreads * kRun) {
      Run run{};
      if (has_target) {
        run = logits.load(row, col);
        each([&](int i) {
          run.at[i] = expf(run.at[i] - found.maximum) * share - (col + i == target_col ? scale : 0.0F);
        });
      }
      dlogits.store(row, col, run);
    }
  }
}

}  // namespace

void softmax_stats(const Queue& queue, const SoftmaxStats& call) {
  with_type(call.logits.dtype, [&]<class T>(T) {
    launch(queue, softmax_stats_kernel<T>, call.logits.rows, call.logits, call.targets, call.first_id,
           call.stats);
  });
}

void cross_entropy(const Queue& queue, const CrossEntropy& call) {
  with_loss_terms(queue, call, [&](const LossTerms& terms) {
    with_type(call.logits.dtype, [&]<class T>(T) {
      launch(queue, cross_entropy_kernel<T>, call.logits.rows, call.logits, call.targets, call.first_id,
             call.stats, call.dlogits, terms);
    });
  });
}

}  // namespace weft::cuda
