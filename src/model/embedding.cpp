#include "model/embedding.hpp"

namespace weft {

Embedding::Embedding(Context& context, UnitId unit) : Layer(unit), context_(context) {
  const DecoderConfig& config = context.config;
  tokens_ = context.store.declare(unit, {config.names.token_embedding + ".weight",
                                         {config.vocab_size, config.width},
                                         {.deviation = config.deviation, .zero_row = config.padding_token}});
  if (!config.learned_positions()) return;
  positions_ = context.store.declare(unit, {config.names.position_embedding + ".weight",
                                            {config.max_positions, config.width},
                                            {.deviation = config.deviation}});
}

LayerOutput Embedding::forward(int micro_batch, const Tensor& /*x*/, Mode mode) {
  DeviceBatch& batch = context_.batches[micro_batch];
  const Tensor y = context_.activation(batch.tokens(), context_.config.width);
  context_.device.lookup({.table = context_.store.weight(tokens_), .ids = batch.ids(), .y = y});
  if (positions_) {
    context_.device.lookup(
        {.table = context_.store.weight(*positions_), .ids = batch.positions(), .y = y, .accumulate = true});
  }
  return {context_.dropped(micro_batch, context_.dropout(DropoutSite::embedding, 0, mode), y),
          std::make_unique<Saved>()};
}

Tensor Embedding::backward(int micro_batch, Saved& /*saved*/, const Tensor& dy, WeightQueue& queue) {
  queue.add([this, micro_batch, dy] {
    const DeviceBatch& batch = context_.batches[micro_batch];
    const Tensor dsum =
        context_.dropped(micro_batch, context_.dropout(DropoutSite::embedding, 0, Mode::train), dy);
    add_gradient(tokens_, batch.sorted_ids(context_.config.padding_token), dsum);
    if (positions_) add_gradient(*positions_, batch.sorted_positions(), dsum);
  });
  return {};
}

void Embedding::add_gradient(ParameterId table, const SortedIds& ids, const Tensor& dy) const {
  ParameterStore& store = context_.store;
  context_.device.lookup_backward({.dy = dy,
                                   .ids = ids.ids,
                                   .order = ids.order,
                                   .dtable = store.gradient_to_add_to(store.gradient(table))});
}

}  // namespace weft
