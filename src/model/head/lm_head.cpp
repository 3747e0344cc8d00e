#include "model/head/lm_head.hpp"

#include <algorithm>
#include <utility>

namespace weft::model {
namespace {

// Each slice reads the weight and its gradient once more, which fewer tokens than this would not pay for.
constexpr int64_t kLeastSliceTokens = 256;

struct HeadRecord final : parallel::Saved {
  Tensor dx;
  Tensor last_x, last_dlogits;  // Of the last slice, if its wgrad is deferred.
};

parallel::ParameterId head_matrix(parallel::ParameterStore& store, const DecoderConfig& config,
                                  parallel::UnitId unit, parallel::ParameterId token_table) {
  if (config.tied_head) {
    store.share(unit, token_table);
    return token_table;
  }
  const parallel::ParameterSpec& table = store.spec(token_table);
  return store.declare(unit, {.name = config.names.head + ".weight",
                              .shape = table.shape,
                              .role = parallel::Role::head,
                              .initializer = {.init_std = config.init_std},
                              .placement = table.placement});
}

}  // namespace

LmHead::LmHead(const parallel::ParallelContext& context, const DecoderConfig& config, parallel::UnitId unit,
               ForwardContexts& micro_batches, parallel::ParameterId token_table, bool defers_wgrad)
    : Layer(unit),
      context_(context),
      micro_batches_(micro_batches),
      vocab_size_(config.vocab_size),
      scale_(config.logit_scale),
      cap_(config.logit_cap),
      defers_wgrad_(defers_wgrad),
      norm_(context, unit, config.final_norm, config.hidden_size, context.between_layers()),
      weight_(context, {head_matrix(context.store, config, unit, token_table)}) {}

// They are made of whole tiles of the GEMMs, and are the same on all tensor ranks.
std::vector<Range> LmHead::slices_of(Range tokens, DType type) const {
  const DeviceHints hints = context_.device.hints();
  const int64_t most_ids = ceil_div(vocab_size_, splits_vocabulary() ? context_.mesh.tp().size() : 1);
  const int64_t row_bytes = most_ids * size_of(splits_features() ? DType::fp32 : type);
  const int64_t fitting = std::max(kLeastSliceTokens, hints.logits_bytes / row_bytes);
  const int64_t tiles = ceil_div(tokens.size(), hints.gemm_rows);
  std::vector<Range> slices(ceil_div(tiles, fitting / hints.gemm_rows));
  for (int64_t i = 0; i < std::ssize(slices); ++i) {
    const Range own = part_of(tiles, std::ssize(slices), i);
    slices[i] =
        Range{own.begin * hints.gemm_rows, own.end * hints.gemm_rows}.shifted(tokens.begin).overlap(tokens);
  }
  return slices;
}

Logits LmHead::logits_of(const Tensor& x, Range rows, DType type, bool with_gradient) const {
  Device& device = context_.device;
  const Range ids = weight_.own_box().rows;
  // Vocabularies have odd sizes, and kernels are fastest on aligned rows.
  const auto aligned = [&] {
    return device.allocate(type, x.rows, round_up(ids.size(), 16)).slice_cols({0, ids.size()});
  };
  Tensor values = splits_features() ? device.allocate(DType::fp32, x.rows, ids.size()) : aligned();
  weight_.fprop(x, values);
  if (splits_features()) context_.mesh.tp().all_reduce(values).wait();
  if (values.dtype != type) {
    const Tensor sums = std::exchange(values, aligned());
    device.copy(sums, values);
  }
  if (cap_ > 0) device.soft_cap({values, values, cap_});
  return {.values = values,
          .rows = rows,
          .first_id = ids.begin,
          .shards = splits_vocabulary() ? &context_.mesh.tp() : nullptr,
          // The cap's backward pass still needs the values.
          .gradient = !with_gradient ? Tensor{}
                      : cap_ > 0     ? aligned()
                                     : values};
}

parallel::LayerOutput LmHead::forward(int micro_batch, const Tensor& x, parallel::Mode /*mode*/) {
  ForwardContext& forward = micro_batches_[micro_batch];
  Objective& objective = *forward.pass.objective;
  WEFT_ASSERT(!forward.trains() || objective.first_token() == 0);
  NormLayer::Record norm_record;
  const Tensor normed =
      context_.gather_tokens(forward.scaled(scale_, norm_.forward(x, norm_record)), forward.batch.tokens());
  const Tensor input = normed.slice_cols(weight_.own_box().cols);
  // They outlive the logits, and uploaded behind those would split the largest free block.
  forward.batch.targets();
  auto record = std::make_unique<HeadRecord>();
  const DType type = objective.logits_type(input.dtype);
  const std::vector<Range> slices = slices_of({objective.first_token(), input.rows}, type);
  if (objective.previews()) {
    for (const Range rows : slices)
      objective.preview(context_, forward, logits_of(input.slice_rows(rows), rows, type, false));
    objective.end_preview(context_, forward);
    if (!forward.trains()) return {};
  }
  for (const Range rows : slices) {
    const Tensor slice = input.slice_rows(rows);
    const Logits logits = logits_of(slice, rows, type, forward.trains());
    const Tensor dlogits = objective.consume(context_, forward, logits);
    if (!forward.trains()) continue;
    if (cap_ > 0) context_.device.soft_cap_backward({logits.values, dlogits, cap_});
    // In a zero-bubble schedule the backward pass comes next, and the other stages are waiting for it.
    if (rows.end == input.rows && defers_wgrad_) {
      record->last_x = context_.device.allocate_like(slice);
      context_.device.copy(slice, record->last_x);
      record->last_dlogits = dlogits;
    } else {
      weight_.wgrad(slice, dlogits);
    }
    // The input becomes its own gradient, or this rank's term of that.
    weight_.dgrad(dlogits, slice);
  }
  if (!forward.trains()) return {};

  if (splits_features()) context_.gather_columns(input, normed);
  record->dx = forward.scaled(scale_, splits_vocabulary() ? context_.reduce_tokens(normed) : normed);
  norm_.backward(norm_record, record->dx, record->dx);
  return {.saved = std::move(record)};
}

Tensor LmHead::backward(int /*micro_batch*/, parallel::Saved& saved, const Tensor& /*dy*/,
                        parallel::WgradQueue& queue) {
  const auto& record = static_cast<HeadRecord&>(saved);
  if (record.last_x)
    queue.add_urgent([this, x = record.last_x, dlogits = record.last_dlogits] { weight_.wgrad(x, dlogits); });
  return record.dx;
}

}  // namespace weft::model
