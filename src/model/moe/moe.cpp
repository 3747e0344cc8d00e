#include "model/moe/moe.hpp"

namespace weft::model {
namespace {

struct MoERecord final : parallel::Saved {
  Routing routing;
  GroupedExperts::Pool first_pool;
  Tensor outputs;  // The experts', [tokens·k, width].
};

}  // namespace

MoE::MoE(Context& context, parallel::UnitId unit, int layer, const std::string& prefix)
    : context_(context),
      router_(context, unit, layer, prefix + context.config.names.router),
      experts_(context, unit, prefix + context.config.names.experts) {}

Tensor MoE::sorted_rows(const Tensor& x, const Routing& routing) const {
  Tensor sorted = context_.activation(routing.tokens.rows, x.cols);
  context_.device.lookup({.table = x, .ids = routing.tokens, .y = sorted});
  return sorted;
}

GroupedExperts::Pool MoE::fill_pool(const parallel::TokenDispatcher& exchange, int round,
                                    const Tensor& sorted) const {
  GroupedExperts::Pool pool{exchange.offsets_in_pool(round), exchange.dispatch(round, sorted)};
  experts_.complete(pool);
  return pool;
}

parallel::LayerOutput MoE::forward(int micro_batch, const Tensor& x, const Tensor& residual,
                                   parallel::Mode mode) const {
  const Tensor all_x = context_.gather_tokens(x, context_.batches[micro_batch].tokens());
  auto record = std::make_unique<MoERecord>();
  record->routing = router_.forward(micro_batch, all_x, mode);
  const Routing& routing = record->routing;
  const parallel::TokenDispatcher exchange(context_.device, context_.mesh.ep(), routing.counts);
  const Tensor sorted = sorted_rows(all_x, routing);
  record->outputs = context_.device.allocate_like(sorted);
  // The round that is kept comes last, so that there is never more than one pool.
  for (int round = exchange.rounds(); round-- > 0;) {
    GroupedExperts::Pool pool = fill_pool(exchange, round, sorted);
    const Tensor outputs = exchange.pool_for(record->outputs);
    experts_.project(pool, outputs);
    exchange.combine(round, outputs, record->outputs);
    if (round == 0) record->first_pool = std::move(pool);
  }
  record->first_pool.activated = context_.kept_unless_cheap(record->first_pool.activated);
  if (mode == parallel::Mode::replay) return {.saved = std::move(record)};

  const bool is_whole = context_.mesh.tp().size() == 1;
  Tensor y = context_.device.allocate_like(all_x);
  context_.device.unpermute(
      {record->outputs, routing.slots, routing.weights, is_whole ? residual : Tensor{}, y});
  if (!is_whole) {
    y = context_.reduce_tokens(y);
    context_.device.bias_dropout_add({.x = y, .y = y, .addend = residual});
  }
  return {y, std::move(record)};
}

Tensor MoE::backward(int micro_batch, const Tensor& x, parallel::Saved& saved, const Tensor& dy,
                     parallel::WgradQueue& queue) const {
  auto& record = static_cast<MoERecord&>(saved);
  Device& device = context_.device;
  const Routing& routing = record.routing;
  const int64_t tokens = context_.batches[micro_batch].tokens();
  const Tensor all_x = context_.gather_tokens(x, tokens);
  const Tensor doutputs = record.outputs;
  const Tensor dweights = device.allocate_like(routing.weights);
  device.unpermute_backward({record.outputs, routing.slots, routing.weights,
                             context_.gather_tokens(dy, tokens), doutputs, dweights});

  const parallel::TokenDispatcher exchange(device, context_.mesh.ep(), routing.counts);
  const Tensor dsorted = device.allocate_like(doutputs);
  parallel::WgradQueue at_once(false);  // Further rounds must not pile up.
  for (int round = 0; round < exchange.rounds(); ++round) {
    GroupedExperts::Pool pool =
        round == 0 ? std::move(record.first_pool) : fill_pool(exchange, round, sorted_rows(all_x, routing));
    experts_.complete(pool);
    const Tensor dinputs = exchange.pool_for(dsorted);
    experts_.backward(pool, exchange.dispatch(round, doutputs), dinputs, round == 0 ? queue : at_once);
    exchange.combine(round, dinputs, dsorted);
  }

  const Tensor dx = device.allocate_like(all_x);
  device.unpermute({.rows = dsorted, .slots = routing.slots, .y = dx});
  router_.backward(micro_batch, all_x, routing, dweights, dx, queue);
  return context_.reduce_tokens(dx);
}

}  // namespace weft::model
