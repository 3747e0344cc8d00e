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

GroupedExperts::Pool MoE::run_round(const parallel::TokenDispatcher& dispatcher, int round,
                                    const Tensor& sorted, const Tensor& outputs, bool keeps) const {
  const parallel::TokenDispatcher::Ends out = dispatcher.with_pool(sorted);
  GroupedExperts::Pool pool = experts_.new_pool(dispatcher.round(round), out.pool);
  const auto back = outputs ? dispatcher.with_pool(outputs) : parallel::TokenDispatcher::Ends{};
  dispatcher.round_trip(pool.round, out, back, [&](const parallel::PoolPart& part) {
    experts_.forward(pool, part, back.pool, keeps);
  });
  return pool;
}

Sublayer::Output MoE::forward(ForwardContext& forward, const Input& input) const {
  const Tensor all_x = context_.gather_tokens(input.x, forward.batch.tokens());
  auto record = std::make_unique<MoERecord>();
  Routing& routing = record->routing = router_.forward(forward, all_x);
  Tensor sorted;
  const auto work_without_counts = [&] {
    router_.add_aux_loss(forward, routing, input.mode);
    NormLayer::Record unused;
    sorted = sorted_rows(norm_ ? norm_->forward(all_x, unused) : all_x, routing);
  };
  std::vector<int32_t>& shared = forward.expert_offsets[layer_];
  if (input.mode == parallel::Mode::replay) {
    work_without_counts();
  } else {
    shared = parallel::TokenDispatcher::share_offsets(context_, routing.offsets, work_without_counts);
  }
  const parallel::TokenDispatcher dispatcher(context_, routing.offsets, sorted.rows, shared);
  if (!forward.trains()) forward.expert_offsets.erase(layer_);

  record->outputs = context_.device.allocate_like(sorted);
  // The round that is kept comes last, so that there is never more than one pool.
  for (int round = dispatcher.rounds() - 1; round > 0; --round)
    run_round(dispatcher, round, sorted, record->outputs, false);
  record->first_pool = run_round(dispatcher, 0, sorted, record->outputs, forward.keeps_inputs(input.mode));
  record->first_pool.activated = forward.kept_unless_cheap(record->first_pool.activated);
  if (!input.needs_output) return {.saved = std::move(record), .x = input.x};

  const bool is_whole = context_.mesh.tp().size() == 1;
  const Tensor y = context_.device.allocate_like(all_x);
  context_.device.unpermute({.rows = record->outputs,
                             .slots = routing.slots,
                             .weights = routing.weights,
                             .addend = is_whole ? input.addend : Tensor{},
                             .y = y});
  return {
      {.y = is_whole ? y : context_.reduce_tokens(y), .has_epilogue = is_whole}, std::move(record), input.x};
}

Tensor MoE::backward(ForwardContext& forward, const GemmOperand& x, std::unique_ptr<parallel::Saved> saved,
                     Tensor dy, parallel::WgradQueue& queue) const {
  auto& record = static_cast<MoERecord&>(*saved);
  Device& device = context_.device;
  const Routing& routing = record.routing;
  const int64_t tokens = forward.batch.tokens();
  const Tensor all_x = context_.gather_tokens(x.values, tokens);
  const Tensor doutputs = record.outputs;
  const Tensor dweights = device.allocate_like(routing.weights);
  device.unpermute_backward({.rows = record.outputs,
                             .slots = routing.slots,
                             .weights = routing.weights,
                             .dy = context_.gather_tokens(std::exchange(dy, {}), tokens),
                             .drows = doutputs,
                             .dweights = dweights});

  const parallel::TokenDispatcher dispatcher(context_, routing.offsets, doutputs.rows,
                                             forward.expert_offsets.extract(layer_).mapped());
  NormLayer::Record normed;
  const Tensor input = norm_ ? norm_->forward(all_x, normed) : all_x;
  const Tensor dsorted = device.allocate_like(doutputs);
  parallel::WgradQueue at_once(false);  // Further rounds must not pile up.
  // In an exact run all rounds are one term.
  parallel::WgradQueue& first_queue =
      dispatcher.rounds() > 1 && context_.store.options().exact ? at_once : queue;
  for (int round = 0; round < dispatcher.rounds(); ++round) {
    GroupedExperts::Pool pool = round == 0
                                    ? std::move(record.first_pool)
                                    : run_round(dispatcher, round, sorted_rows(input, routing), {}, false);
    experts_.restore(pool);
    const auto back = dispatcher.with_pool(dsorted), out = dispatcher.with_pool(doutputs);
    GroupedExperts::Gradients gradients{out.pool, pool.preactivation, out.pool};
    dispatcher.round_trip(
        pool.round, out, back,
        [&](const parallel::PoolPart& part) { experts_.dgrad(pool, part, gradients, back.pool); },
        [&] { experts_.queue_wgrad(pool, gradients, round == 0 ? first_queue : at_once); });
  }

  const Tensor dx = device.allocate_like(all_x);
  device.unpermute({.rows = dsorted, .slots = routing.slots, .y = dx});
  if (norm_) norm_->backward(normed, dx, dx);
  router_.backward(forward, all_x, routing, dweights, dx, queue);
  return context_.reduce_tokens(dx);
}

}  // namespace weft::model
