#include "model/head/objective.hpp"

namespace weft::model {

Tensor softmax_stats_of(Device& device, const Logits& logits, const Tensor& targets) {
  const int64_t rows = logits.values.rows;
  Tensor stats =
      device.allocate(DType::fp32, logits.shards != nullptr ? logits.shards->size() * rows : rows, 3);
  device.softmax_stats(
      {.logits = logits.values,
       .targets = targets,
       .first_id = logits.first_id,
       .stats = logits.shards != nullptr ? logits.shards->own_part(stats).reshape(rows, 3) : stats});
  if (logits.shards != nullptr) logits.shards->all_gather(stats).wait();
  return stats;
}

Tensor NextTokenLoss::consume(const parallel::ParallelContext& context, ForwardContext& forward,
                              const Logits& logits) {
  Device& device = context.device;
  const Tensor& values = logits.values;
  const Tensor targets = forward.batch.targets().slice_rows(logits.rows);
  Tensor dlogits = logits.gradient;
  // Every tensor rank arrives at the same loss, and the first one reports it.
  const auto total = [&](std::string_view name) {
    return context.mesh.place().tp == 0 ? forward.pass.metrics->term(name) : device.zeros(DType::fp64, 1, 1);
  };
  device.cross_entropy(
      {.logits = values,
       .targets = targets,
       .first_id = logits.first_id,
       .stats = logits.shards != nullptr ? softmax_stats_of(device, logits, targets) : Tensor{},
       .loss = total("loss"),
       .dlogits = dlogits,
       .scale = gradient_scale_,
       .z_loss = z_coefficient_ > 0 ? total("z_loss") : Tensor{},
       .z_coefficient = z_coefficient_});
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
