#include "model/head.hpp"

#include <algorithm>

namespace weft {
namespace {

// Each slice reads the weight and its gradient once more, which fewer tokens than this would not pay for.
constexpr int64_t kLeastSliceTokens = 256;

struct HeadRecord final : Saved {
  Tensor dx;
};

// Vocabularies have odd sizes, and kernels are fastest on aligned rows.
Tensor allocate_with_aligned_rows(Device& device, DType dtype, int64_t rows, int64_t cols) {
  return device.allocate(dtype, rows, round_up(cols, 16)).slice_cols({0, cols});
}

}  // namespace

Head::Head(Context& context, UnitId unit, ParameterId token_table)
    : Layer(unit),
      context_(context),
      norm_(context, unit, context.config.names.final_norm, context.config.width),
      weight_(token_table) {
  const DecoderConfig& config = context.config;
  if (config.tied_head) {
    context.store.share(unit, token_table);
    return;
  }
  ParameterSpec spec = context.store.spec(token_table);
  spec.name = config.names.head + ".weight";
  spec.initializer = {.deviation = config.deviation};
  weight_ = context.store.declare(unit, spec);
}

Tensor Head::logits_of(const Tensor& x) const {
  const Tensor weight = context_.store.weight(weight_);
  Tensor logits = allocate_with_aligned_rows(context_.device, DType::fp32, x.rows, weight.rows);
  context_.device.matmul({.a = x, .b = weight, .c = logits, .transpose_b = true});
  return logits;
}

void Head::score(const Tensor& x, const Tensor& targets, bool trains) const {
  Device& device = context_.device;
  const Tensor logits = logits_of(x);
  Tensor dlogits;
  if (trains)
    dlogits =
        x.dtype == DType::fp32 ? logits : allocate_with_aligned_rows(device, x.dtype, x.rows, logits.cols);
  device.cross_entropy({.logits = logits,
                        .targets = targets,
                        .loss = context_.pass.loss,
                        .dlogits = dlogits,
                        .scale = context_.pass.gradient_scale});
  if (!trains) return;
  const auto [dweight, written] = context_.store.gradient(weight_);
  device.matmul(
      {.a = dlogits, .b = x, .c = dweight, .transpose_a = true, .addend = written ? dweight : Tensor{}});
  device.matmul({.a = dlogits, .b = context_.store.weight(weight_), .c = x});
}

LayerOutput Head::forward(int micro_batch, const Tensor& x, Mode mode) {
  Normalizer::Record norm_record;
  const Tensor normed = norm_.forward(x, norm_record);
  if (const auto first = context_.pass.logits_from)
    return {logits_of(normed.slice_rows({*first, normed.rows}))};

  const bool trains = mode == Mode::train;
  const int64_t row_bytes = context_.config.vocab_size * size_of(DType::fp32);
  const int64_t slice_tokens = std::max(kLeastSliceTokens, context_.device.hints().logits_bytes / row_bytes);
  const int64_t slices = ceil_div(normed.rows, slice_tokens);
  for (int64_t slice = 0; slice < slices; ++slice) {
    const Range rows = part_of(normed.rows, slices, slice);
    score(normed.slice_rows(rows), context_.batches[micro_batch].targets().slice_rows(rows), trains);
  }
  if (!trains) return {};
  norm_.backward(norm_record, normed);
  auto record = std::make_unique<HeadRecord>();
  record->dx = normed;
  return {.saved = std::move(record)};
}

Tensor Head::backward(int /*micro_batch*/, Saved& saved, const Tensor& /*dy*/, WeightQueue& /*queue*/) {
  return static_cast<HeadRecord&>(saved).dx;
}

}  // namespace weft
