#include "model/moe/grouped_experts.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace weft::model {
namespace {

// The part's rows of a pool's tensor. A part that is the whole pool, as on one rank, makes its FP8 copies in
// one pass, and leaves that for wgrad in `whole`.
GemmOperand operand_of(GemmOperand& whole, const GroupedExperts::Pool& pool, const parallel::PoolPart& part,
                       const auto& prepare) {
  if (pool.round.parts.size() > 1) return whole.values.slice_rows(part.rows);
  GemmOperand prepared = prepare();
  whole = prepared.for_wgrad();
  return prepared;
}

}  // namespace

GroupedExperts::Held GroupedExperts::declare(const BlockPlace& place, const MoESpec& spec) {
  const parallel::Mesh& mesh = place.context.mesh;
  const std::string prefix = place.name_of(spec.experts);
  Held held;
  Held all;
  for (int number = 0; number < spec.count; ++number) {
    const int holder = number / (spec.count / mesh.ep().size());
    const auto matrix = [&](const std::string& name, parallel::Axis inner) {
      std::vector shape{spec.expert.intermediate_size, place.config.hidden_size};
      if (inner == parallel::Axis::cols) std::swap(shape[0], shape[1]);
      return place.context.store.declare(
          place.unit, {.name = fmt::format("{}.{}.{}.weight", prefix, number, name),
                       .shape = shape,
                       .initializer = {.init_std = place.config.init_std},
                       .placement = {.axis = inner, .shards = mesh.tp().size(), .expert_rank = holder}});
    };
    const parallel::ParameterId gate = matrix(spec.expert.gate.value(), parallel::Axis::rows);
    const parallel::ParameterId up = matrix(spec.expert.up, parallel::Axis::rows);
    const parallel::ParameterId down = matrix(spec.expert.down, parallel::Axis::cols);
    const auto add = [&](std::vector<parallel::ParameterId> Held::* stack,
                         std::initializer_list<parallel::ParameterId> ids) {
      (all.*stack).insert((all.*stack).end(), ids);
      if (holder == mesh.ep().rank()) (held.*stack).insert((held.*stack).end(), ids);
    };
    add(&Held::gates_and_ups, {gate, up});
    add(&Held::downs, {down});
    if (!spec.expert.bias) continue;
    const auto bias = [&](const std::string& name, bool is_inner) {
      parallel::Placement placement{.partial_gradient = mesh.tp().size() > 1, .expert_rank = holder};
      if (is_inner)
        placement = {.axis = parallel::Axis::cols, .shards = mesh.tp().size(), .expert_rank = holder};
      return place.context.store.declare(
          place.unit, {.name = fmt::format("{}.{}.{}.bias", prefix, number, name),
                       .shape = {is_inner ? spec.expert.intermediate_size : place.config.hidden_size},
                       .role = parallel::Role::other,
                       .placement = placement});
    };
    add(&Held::inner_biases, {bias(spec.expert.gate.value(), true), bias(spec.expert.up, true)});
    add(&Held::outer_biases, {bias(spec.expert.down, false)});
  }
  // A grouped GEMM takes a stack that lies end to end.
  parallel::ParameterStore& store = place.context.store;
  for (const std::vector<parallel::ParameterId>& stack :
       {all.gates_and_ups, all.downs, all.inner_biases, all.outer_biases}) {
    if (std::ranges::all_of(stack, [&](parallel::ParameterId id) { return store.spec(id).frozen; })) continue;
    for (const parallel::ParameterId id : stack) store.keep_with_trained(id);
  }
  return held;
}

GroupedExperts::Pool GroupedExperts::new_pool(parallel::TokenDispatcher::Round round,
                                              const Tensor& input) const {
  const int64_t width = context_.own_part(expert_.intermediate_size).size();
  return {std::move(round), input, context_.activation(input.rows, 2 * width),
          context_.activation(input.rows, width), inner_bias_.ones(input.rows)};
}

void GroupedExperts::forward(Pool& pool, const parallel::PoolPart& part, const Tensor& output,
                             bool keeps) const {
  const auto input = [&](const Weight& weight, GemmOperand& x) {
    return operand_of(x, pool, part,
                      [&] { return weight.prepare(x.values, {.wgrad = keeps}, part.offsets); });
  };
  const Activate activation{expert_.activation, pool.preactivation.slice_rows(part.rows),
                            pool.activated.values.slice_rows(part.rows)};
  gates_and_ups_.fprop(
      input(gates_and_ups_, pool.input), activation.x,
      {.activated = expert_.bias ? Tensor{} : activation.y, .activation = expert_.activation}, part.offsets);
  inner_bias_.add(activation.x, pool.ones, part.offsets);
  if (expert_.bias) context_.device.activate(activation);
  if (!output) return;
  downs_.fprop(input(downs_, pool.activated), output.slice_rows(part.rows), {}, part.offsets);
  outer_bias_.add(output.slice_rows(part.rows), pool.ones, part.offsets);
}

void GroupedExperts::restore(Pool& pool) const {
  if (pool.activated) return;
  const Range rows = pool.round.whole.rows;
  pool.activated = context_.activation(pool.preactivation.rows, pool.preactivation.cols / 2);
  context_.device.activate({.activation = expert_.activation,
                            .x = pool.preactivation.slice_rows(rows),
                            .y = pool.activated.values.slice_rows(rows)});
}

void GroupedExperts::dgrad(const Pool& pool, const parallel::PoolPart& part, Gradients& gradients,
                           const Tensor& dinput) const {
  const auto gradient = [&](const Weight& weight, GemmOperand& dy, const GemmOperand& x) {
    return operand_of(dy, pool, part,
                      [&] { return weight.prepare_gradient(dy.values, x, true, part.offsets); });
  };
  // As large as the pool's, so that no routing changes what the allocator is asked for.
  downs_.dgrad(gradient(downs_, gradients.doutput, pool.activated),
               context_.device.allocate_like(pool.activated.values).slice_rows(part.rows),
               {.preactivation = pool.preactivation.slice_rows(part.rows), .activation = expert_.activation},
               part.offsets);
  gates_and_ups_.dgrad(gradient(gates_and_ups_, gradients.dpreactivation, pool.input),
                       dinput.slice_rows(part.rows), {}, part.offsets);
}

void GroupedExperts::queue_wgrad(const Pool& pool, const Gradients& gradients,
                                 parallel::WgradQueue& queue) const {
  const parallel::PoolPart& whole = pool.round.whole;
  inner_bias_.add_gradient(pool.preactivation.slice_rows(whole.rows), pool.ones, whole.offsets);
  outer_bias_.add_gradient(gradients.pool_doutput.slice_rows(whole.rows), pool.ones, whole.offsets);
  queue.add([this, offsets = whole.offsets, input = pool.input.slice_rows(whole.rows),
             activated = pool.activated.slice_rows(whole.rows),
             doutput = gradients.doutput.slice_rows(whole.rows),
             dpreactivation = gradients.dpreactivation.slice_rows(whole.rows)] {
    gates_and_ups_.wgrad(input, dpreactivation, offsets);
    downs_.wgrad(activated, doutput, offsets);
  });
}

}  // namespace weft::model
