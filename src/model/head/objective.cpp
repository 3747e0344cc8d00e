#include "model/head/objective.hpp"

namespace weft::model {
namespace {

// What every rank knows of its shard of each row's softmax, or nothing if the rows are whole.
Tensor shared_stats(Device& device, const Logits& logits, const Tensor& targets) {
  if (logits.shards == nullptr) return {};
  const int64_t rows = logits.values.rows;
  Tensor stats = device.allocate(DType::fp32, logits.shards->size() * rows, 3);
  device.softmax_stats({.logits = logits.values,
                        .targets = targets,
                        .first_id = logits.first_id,
                        .stats = logits.shards->own_part(stats).reshape(rows, 3)});
  logits.shards->all_gather(stats).wait();
  return stats;
}

}  // namespace

Tensor NextTokenLoss::consume(const parallel::ParallelContext& context, ForwardContext& forward,
                              const Logits& logits) {
  Device& device = context.device;
  const Tensor& values = logits.values;
  const Tensor targets = forward.batch.targets().slice_rows(logits.rows);
  Tensor dlogits = forward.trains() ? values : Tensor{};
  // Every tensor rank arrives at the same loss, and the first one reports it.
  const bool reports = context.mesh.place().tp == 0;
  device.cross_entropy(
      {.logits = values,
       .targets = targets,
       .first_id = logits.first_id,
       .stats = shared_stats(device, logits, targets),
       .loss = reports ? forward.pass.metrics->on_device("loss") : device.zeros(DType::fp64, 1, 1),
       .dlogits = dlogits,
       .scale = gradient_scale_});
  return dlogits;
}

Tensor KeepLogits::consume(const parallel::ParallelContext& context, ForwardContext& forward,
                           const Logits& logits) {
  if (!kept_)
    kept_ = context.device.allocate(DType::fp32, forward.batch.tokens() - first_token_, logits.values.cols);
  context.device.copy(logits.values, kept_.slice_rows(logits.rows.shifted(-first_token_)));
  return {};
}

}  // namespace weft::model
