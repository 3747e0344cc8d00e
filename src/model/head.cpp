#include "model/head.hpp"

#include <algorithm>

namespace weft::model {
namespace {

// Each slice reads the weight and its gradient once more, which fewer tokens than this would not pay for.
constexpr int64_t kLeastSliceTokens = 256;

struct HeadRecord final : parallel::Saved {
  Tensor dx;
  Tensor last_x, last_dlogits;  // Of the last slice, if its weight gradient was put off.
};

// Vocabularies have odd sizes, and kernels are fastest on aligned rows.
Tensor allocate_with_aligned_rows(Device& device, DType dtype, int64_t rows, int64_t cols) {
  return device.allocate(dtype, rows, round_up(cols, 16)).slice_cols({0, cols});
}

}  // namespace

Head::Head(Context& context, parallel::UnitId unit, parallel::ParameterId token_table)
    : parallel::Layer(unit),
      context_(context),
      norm_(context, unit, context.config.names.final_norm, context.config.hidden_size,
            context.between_layers()),
      weight_(token_table) {
  const DecoderConfig& config = context.config;
  if (config.tied_head) {
    context.store.share(unit, token_table);
    return;
  }
  parallel::ParameterSpec spec = context.store.spec(token_table);
  spec.name = config.names.head + ".weight";
  spec.initializer = {.init_std = config.init_std};
  weight_ = context.store.declare(unit, spec);
}

Tensor Head::logits_of(const Tensor& x) const {
  const Tensor weight = context_.store.weight(weight_);
  Tensor logits = splits_features()
                      ? context_.device.allocate(DType::fp32, x.rows, weight.rows)
                      : allocate_with_aligned_rows(context_.device, DType::fp32, x.rows, weight.rows);
  context_.device.matmul({.a = x, .b = weight, .c = logits, .transpose_b = true});
  if (splits_features()) context_.mesh.tp().all_reduce(logits).wait();
  return logits;
}

Tensor Head::shared_stats(const Tensor& logits, const Tensor& targets) const {
  if (!splits_vocabulary()) return {};
  Group& ranks = context_.mesh.tp();
  Tensor stats = context_.device.allocate(DType::fp32, ranks.size() * logits.rows, 3);
  context_.device.softmax_stats(
      {logits, targets, own_box().rows.begin, ranks.own_part(stats).reshape(logits.rows, 3)});
  ranks.all_gather(stats).wait();
  return stats;
}

Tensor Head::score(const Tensor& x, const Tensor& targets, const Tensor& loss, bool trains) const {
  Device& device = context_.device;
  const Tensor logits = logits_of(x);
  Tensor dlogits;
  if (trains)
    dlogits =
        x.dtype == DType::fp32 ? logits : allocate_with_aligned_rows(device, x.dtype, x.rows, logits.cols);
  device.cross_entropy({.logits = logits,
                        .targets = targets,
                        .first_id = own_box().rows.begin,
                        .stats = shared_stats(logits, targets),
                        .loss = loss,
                        .dlogits = dlogits,
                        .scale = context_.pass.gradient_scale});
  return dlogits;
}

void Head::add_weight_gradient(const Tensor& x, const Tensor& dlogits) const {
  const auto [dweight, written] = context_.store.gradient(weight_);
  context_.device.matmul(
      {.a = dlogits, .b = x, .c = dweight, .transpose_a = true, .addend = written ? dweight : Tensor{}});
}

parallel::LayerOutput Head::forward(int micro_batch, const Tensor& x, parallel::Mode mode) {
  NormLayer::Record norm_record;
  DeviceBatch& batch = context_.batches[micro_batch];
  const Tensor normed = context_.gather_tokens(norm_.forward(x, norm_record), batch.tokens());
  const Tensor input = normed.slice_cols(own_box().cols);
  if (const auto first = context_.pass.logits_from)
    return {logits_of(input.slice_rows({*first, input.rows}))};

  // Every tensor rank arrives at the same loss, and the first one reports it.
  const Group& ranks = context_.mesh.tp();
  const Tensor loss = ranks.rank() == 0 ? context_.pass.loss : context_.device.zeros(DType::fp64, 1, 1);
  const bool trains = mode == parallel::Mode::train;
  const int64_t most_ids = ceil_div(context_.config.vocab_size, splits_vocabulary() ? ranks.size() : 1);
  const DeviceHints hints = context_.device.hints();
  // Slices are made of whole tiles of the GEMMs.
  const int64_t tiles = ceil_div(input.rows, hints.gemm_rows);
  const int64_t fitting = std::max(kLeastSliceTokens, hints.logits_bytes / (most_ids * size_of(DType::fp32)));
  const int64_t slices = ceil_div(tiles, fitting / hints.gemm_rows);
  auto record = std::make_unique<HeadRecord>();
  for (int64_t slice = 0; slice < slices; ++slice) {
    const Range own = part_of(tiles, slices, slice);
    const Range rows{own.begin * hints.gemm_rows, std::min(input.rows, own.end * hints.gemm_rows)};
    const Tensor part = input.slice_rows(rows);
    const Tensor dlogits = score(part, batch.targets().slice_rows(rows), loss, trains);
    if (!trains) continue;
    // In a zero-bubble schedule the backward pass comes next, and the other stages are waiting for it.
    if (slice + 1 == slices && context_.options.pipeline.splits_backward()) {
      record->last_x = context_.device.allocate_like(part);
      context_.device.copy(part, record->last_x);
      record->last_dlogits = dlogits;
    } else {
      add_weight_gradient(part, dlogits);
    }
    // The input becomes its own gradient, or this rank's term of that.
    context_.device.matmul({.a = dlogits, .b = context_.store.weight(weight_), .c = part});
  }
  if (!trains) return {};

  if (splits_features()) context_.gather_columns(input, normed);

  record->dx = splits_vocabulary() ? context_.reduce_tokens(normed) : normed;
  norm_.backward(norm_record, record->dx);
  return {.saved = std::move(record)};
}

Tensor Head::backward(int /*micro_batch*/, parallel::Saved& saved, const Tensor& /*dy*/,
                      parallel::WgradQueue& queue) {
  const auto& record = static_cast<HeadRecord&>(saved);
  if (record.last_x) {
    queue.add_urgent(
        [this, x = record.last_x, dlogits = record.last_dlogits] { add_weight_gradient(x, dlogits); });
  }
  return record.dx;
}

}  // namespace weft::model
