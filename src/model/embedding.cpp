#include "model/embedding.hpp"

namespace weft::model {
namespace {

struct EmbeddingRecord final : parallel::Saved {
  LayerInputs::Record layer_inputs;
};

}  // namespace

Embedding::Embedding(const parallel::ParallelContext& context, const DecoderConfig& config,
                     parallel::UnitId unit, ForwardContexts& micro_batches)
    : Layer(unit), context_(context), config_(config), micro_batches_(micro_batches) {
  const auto declare = [&](const std::string& name, int64_t rows, parallel::Axis axis, int64_t zero_row) {
    const parallel::Placement placement = axis == parallel::Axis::none
                                              ? context.between_layers()
                                              : parallel::Placement{axis, context.mesh.tp().size()};
    return context.store.declare(unit, {.name = name + ".weight",
                                        .shape = {rows, config.hidden_size},
                                        .role = parallel::Role::embedding,
                                        .initializer = {.init_std = config.init_std, .zero_row = zero_row},
                                        .placement = placement});
  };
  const parallel::TensorPlan& plan = context.plan;
  tokens_ = declare(config.names.token_embedding, config.vocab_size, plan.token_table, config.padding_token);
  if (config.learned_positions()) {
    positions_ = declare(config.names.position_embedding, config.max_positions, plan.position_table, -1);
  }
  if (config.layer_inputs) layer_inputs_.emplace(context, config, unit);
}

parallel::LayerOutput Embedding::forward(int micro_batch, const Tensor& /*x*/, parallel::Mode /*mode*/) {
  ForwardContext& forward = micro_batches_[micro_batch];
  DeviceBatch& batch = forward.batch;
  const auto look_up_split_tables = [&](Range rows, const Tensor& block) {
    look_up(tokens_, batch.ids().slice_rows(rows), block, false);
    if (positions_are_split()) look_up(*positions_, batch.positions().slice_rows(rows), block, true);
  };
  Tensor y;
  if (context_.plan.token_table == parallel::Axis::cols) {
    y = context_.activation(batch.tokens(), config_.hidden_size);
    look_up_split_tables({0, y.rows}, y);
    context_.gather_columns(y.slice_cols(own_box(tokens_).cols), y);
  } else {
    y = context_.reduce_tokens(batch.tokens(), config_.hidden_size, look_up_split_tables);
  }
  if (positions_ && !positions_are_split())
    look_up(*positions_, context_.own_rows(batch.positions()), y, true);
  y = forward.dropped(forward.dropout(config_.embedding_dropout, DropoutSite::embedding, 0),
                      forward.scaled(config_.embedding_scale, y));
  auto record = std::make_unique<EmbeddingRecord>();
  if (layer_inputs_) record->layer_inputs = layer_inputs_->forward(forward, y);
  return {y, std::move(record)};
}

Tensor Embedding::backward(int micro_batch, parallel::Saved& saved, const Tensor& dstream,
                           parallel::WgradQueue& queue) {
  Tensor dy = dstream;
  if (layer_inputs_) {
    dy = layer_inputs_->backward(micro_batches_[micro_batch],
                                 static_cast<EmbeddingRecord&>(saved).layer_inputs, queue);
    context_.device.bias_dropout_add({.x = dy, .y = dy, .addend = dstream});
  }
  queue.add([this, micro_batch, dy] {
    ForwardContext& forward = micro_batches_[micro_batch];
    const DeviceBatch& batch = forward.batch;
    const Tensor own = forward.dropped(forward.dropout(config_.embedding_dropout, DropoutSite::embedding, 0),
                                       forward.scaled(config_.embedding_scale, dy));
    const Tensor all = context_.gather_tokens(own, batch.tokens());
    add_gradient(tokens_, batch.sorted_ids({0, all.rows}, config_.padding_token), all);
    if (positions_are_split()) {
      add_gradient(*positions_, batch.sorted_positions({0, all.rows}), all);
    } else if (positions_) {
      add_gradient(*positions_, batch.sorted_positions(context_.own_tokens(all.rows)), own);
    }
  });
  return {};
}

void Embedding::look_up(parallel::ParameterId table, const Tensor& ids, const Tensor& y,
                        bool accumulate) const {
  const Box box = own_box(table);
  context_.device.lookup({.table = context_.store.weights().of(table),
                          .ids = ids,
                          .first_id = box.rows.begin,
                          .y = y.slice_cols(box.cols),
                          .accumulate = accumulate});
}

void Embedding::add_gradient(parallel::ParameterId table, const SortedIds& ids, const Tensor& dy) const {
  parallel::ParameterStore& store = context_.store;
  const parallel::Gradient gradient = store.gradients().of(table);
  if (!gradient.values) return;
  const Box box = own_box(table);
  context_.device.lookup_backward({.dy = dy.slice_cols(box.cols),
                                   .ids = ids.ids,
                                   .order = ids.order,
                                   .first_id = box.rows.begin,
                                   .dtable = store.gradients().to_add_to(gradient)});
}

}  // namespace weft::model
