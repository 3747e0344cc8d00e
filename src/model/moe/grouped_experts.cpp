#include "model/moe/grouped_experts.hpp"

#include "base/error.hpp"

namespace weft::model {

GroupedExperts::Held GroupedExperts::declare(const BlockPlace& place, const MoESpec& spec) {
  const parallel::Mesh& mesh = place.context.mesh;
  const std::string prefix = place.name_of(spec.experts);
  Held held;
  const auto check_stacked = [&store = place.context.store](parallel::ParameterId a,
                                                            parallel::ParameterId b) {
    if (store.spec(a).frozen == store.spec(b).frozen) return;
    refuse("{} and {} are multiplied as one stack of experts, so freeze both or neither", store.spec(a).name,
           store.spec(b).name);
  };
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
    // A grouped GEMM takes a stack that lies end to end. Every rank checks every expert, so all refuse.
    check_stacked(gate, up);
    if (number > 0) check_stacked(gate - 3, gate);
    if (number > 0) check_stacked(down - 3, down);
    if (holder != mesh.ep().rank()) continue;
    held.gates_and_ups.insert(held.gates_and_ups.end(), {gate, up});
    held.downs.push_back(down);
  }
  return held;
}

void GroupedExperts::complete(Pool& pool) const {
  if (pool.activated) return;
  const int64_t width = context_.own_part(expert_.intermediate_size).size();
  const bool was_kept = static_cast<bool>(pool.preactivation);
  if (!was_kept) pool.preactivation = context_.activation(pool.input.rows, 2 * width);
  pool.activated = context_.activation(pool.input.rows, width);
  const Tensor preactivation = pool.used_rows(pool.preactivation), activated = pool.used_rows(pool.activated);
  if (was_kept)
    return context_.device.activate({.activation = expert_.activation, .x = preactivation, .y = activated});
  gates_and_ups_.fprop(pool.used_rows(pool.input), preactivation,
                       {.activated = activated, .activation = expert_.activation}, pool.offsets);
}

void GroupedExperts::backward(const Pool& pool, const Tensor& doutput, const Tensor& dinput,
                              parallel::WgradQueue& queue) const {
  const Tensor dy = pool.used_rows(doutput), dpreactivation = pool.used_rows(pool.preactivation);
  downs_.dgrad(dy, pool.used_rows(context_.device.allocate_like(pool.activated)),
               {.preactivation = dpreactivation, .activation = expert_.activation}, pool.offsets);
  gates_and_ups_.dgrad(dpreactivation, pool.used_rows(dinput), {}, pool.offsets);
  queue.add([this, pool, dy, dpreactivation] {
    gates_and_ups_.wgrad(pool.used_rows(pool.input), dpreactivation, pool.offsets);
    downs_.wgrad(pool.used_rows(pool.activated), dy, pool.offsets);
  });
}

}  // namespace weft::model
