#include "model/moe/moe.hpp"

#include <utility>

namespace weft::model {
namespace {

struct MoERecord final : parallel::Saved {
  Routing routing;
  GroupedExperts::Pool first_pool;
  Tensor outputs;  // The experts', [tokens·k, hidden].
};

}  // namespace

Tensor MoE::sorted_rows(const Tensor& x, const Routing& routing) const {
  Tensor sorted = context_.activation(routing.tokens.rows, x.cols);
  context_.device.lookup({.table = x, .ids = routing.tokens, .y = sorted});
  return sorted;
}

GroupedExperts::Pool MoE::fill_pool(const parallel::TokenDispatcher& dispatcher, int round,
                                    const Tensor& sorted) const {
  GroupedExperts::Pool pool{dispatcher.offsets_in_pool(round), dispatcher.dispatch(round, sorted)};
  experts_.complete(pool);
  return pool;
}

Sublayer::Output MoE::forward(ForwardContext& forward, const Input& input) const {
  const Tensor all_x = context_.gather_tokens(input.x, forward.batch.tokens());
  auto record = std::make_unique<MoERecord>();
  record->routing = router_.forward(forward, all_x, input.mode);
  const Routing& routing = record->routing;
  const parallel::TokenDispatcher dispatcher(context_.device, context_.mesh.ep(), routing.counts);
  const Tensor sorted = sorted_rows(all_x, routing);
  record->outputs = context_.device.allocate_like(sorted);
  // The round that is kept comes last, so that there is never more than one pool.
  for (int round = dispatcher.rounds(); round-- > 0;) {
    GroupedExperts::Pool pool = fill_pool(dispatcher, round, sorted);
    const Tensor outputs = dispatcher.pool_for(record->outputs);
    experts_.project(pool, outputs);
    dispatcher.combine(round, outputs, record->outputs);
    if (round == 0) record->first_pool = std::move(pool);
  }
  record->first_pool.activated = forward.kept_unless_cheap(record->first_pool.activated);
  if (!input.needs_output) return {.saved = std::move(record)};

  const bool is_whole = context_.mesh.tp().size() == 1;
  const Tensor y = context_.device.allocate_like(all_x);
  context_.device.unpermute({.rows = record->outputs,
                             .slots = routing.slots,
                             .weights = routing.weights,
                             .addend = is_whole ? input.addend : Tensor{},
                             .y = y});
  return {{.y = is_whole ? y : context_.reduce_tokens(y), .has_epilogue = is_whole}, std::move(record)};
}

Tensor MoE::backward(ForwardContext& forward, const Tensor& x, std::unique_ptr<parallel::Saved> saved,
                     Tensor dy, parallel::WgradQueue& queue) const {
  auto& record = static_cast<MoERecord&>(*saved);
  Device& device = context_.device;
  const Routing& routing = record.routing;
  const int64_t tokens = forward.batch.tokens();
  const Tensor all_x = context_.gather_tokens(x, tokens);
  const Tensor doutputs = record.outputs;
  const Tensor dweights = device.allocate_like(routing.weights);
  device.unpermute_backward({.rows = record.outputs,
                             .slots = routing.slots,
                             .weights = routing.weights,
                             .dy = context_.gather_tokens(std::exchange(dy, {}), tokens),
                             .drows = doutputs,
                             .dweights = dweights});

  const parallel::TokenDispatcher dispatcher(device, context_.mesh.ep(), routing.counts);
  const Tensor dsorted = device.allocate_like(doutputs);
  parallel::WgradQueue at_once(false);  // Further rounds must not pile up.
  for (int round = 0; round < dispatcher.rounds(); ++round) {
    GroupedExperts::Pool pool =
        round == 0 ? std::move(record.first_pool) : fill_pool(dispatcher, round, sorted_rows(all_x, routing));
    experts_.complete(pool);
    const Tensor dinputs = dispatcher.pool_for(dsorted);
    experts_.backward(pool, dispatcher.dispatch(round, doutputs), dinputs, round == 0 ? queue : at_once);
    dispatcher.combine(round, dinputs, dsorted);
  }

  const Tensor dx = device.allocate_like(all_x);
  device.unpermute({.rows = dsorted, .slots = routing.slots, .y = dx});
  router_.backward(forward, all_x, routing, dweights, dx, queue);
  return context_.reduce_tokens(dx);
}

}  // namespace weft::model
