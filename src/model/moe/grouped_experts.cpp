#include "model/moe/grouped_experts.hpp"

#include <fmt/core.h>

namespace weft::model {
namespace {

// The rest of a pool is garbage.
Tensor used_rows(const GroupedExperts::Pool& pool, const Tensor& tensor) {
  return tensor.slice_rows({0, pool.offsets.back()});
}

}  // namespace

GroupedExperts::GroupedExperts(Context& context, parallel::UnitId unit, const std::string& prefix)
    : context_(context) {
  const DecoderConfig& config = context.config;
  const Group& holders = context.mesh.ep();
  for (int number = 0; number < config.experts.count; ++number) {
    const int holder = number / (config.experts.count / holders.size());
    const auto declare = [&](const std::string& name, parallel::Axis inner) {
      std::vector shape{config.experts.intermediate_size, config.hidden_size};
      if (inner == parallel::Axis::cols) std::swap(shape[0], shape[1]);
      return context.store.declare(
          unit, {fmt::format("{}.{}.{}.weight", prefix, number, name),
                 shape,
                 {.init_std = config.init_std},
                 {.axis = inner, .shards = context.mesh.tp().size(), .expert_rank = holder}});
    };
    const parallel::ParameterId gate = declare(config.names.expert_gate, parallel::Axis::rows);
    const parallel::ParameterId up = declare(config.names.expert_up, parallel::Axis::rows);
    const parallel::ParameterId down = declare(config.names.expert_down, parallel::Axis::cols);
    if (holder != holders.rank()) continue;
    gates_and_ups_.insert(gates_and_ups_.end(), {gate, up});
    downs_.push_back(down);
  }
  context.store.join(gates_and_ups_);
  context.store.join(downs_);
}

void GroupedExperts::complete(Pool& pool) const {
  if (pool.activated) return;
  const int64_t width = context_.own_part(context_.config.experts.intermediate_size).size();
  const Activation activation = context_.config.activation;
  const bool was_kept = static_cast<bool>(pool.hidden);
  if (!was_kept) pool.hidden = context_.activation(pool.input.rows, 2 * width);
  pool.activated = context_.activation(pool.input.rows, width);
  const Tensor hidden = used_rows(pool, pool.hidden), activated = used_rows(pool, pool.activated);
  if (was_kept) return context_.device.activate({activation, hidden, activated});
  context_.device.matmul_group({{.a = used_rows(pool, pool.input),
                                 .b = context_.store.weights(gates_and_ups_).front(),
                                 .c = hidden,
                                 .transpose_b = true,
                                 .activated = activated,
                                 .activation = activation},
                                pool.offsets});
}

void GroupedExperts::project(const Pool& pool, const Tensor& output) const {
  context_.device.matmul_group({{.a = used_rows(pool, pool.activated),
                                 .b = context_.store.weights(downs_).front(),
                                 .c = used_rows(pool, output),
                                 .transpose_b = true},
                                pool.offsets});
}

void GroupedExperts::backward(const Pool& pool, const Tensor& doutput, const Tensor& dinput,
                              parallel::WgradQueue& queue) const {
  Device& device = context_.device;
  const Tensor hidden = used_rows(pool, pool.hidden);
  device.matmul_group({{.a = used_rows(pool, doutput),
                        .b = context_.store.weights(downs_).front(),
                        .c = used_rows(pool, device.allocate_like(pool.activated)),
                        .preactivation = hidden,
                        .activation = context_.config.activation},
                       pool.offsets});
  device.matmul_group(
      {{.a = hidden, .b = context_.store.weights(gates_and_ups_).front(), .c = used_rows(pool, dinput)},
       pool.offsets});
  queue.add([this, pool, doutput] { add_weight_gradients(pool, doutput); });
}

void GroupedExperts::add_weight_gradients(const Pool& pool, const Tensor& doutput) const {
  const auto add = [&](std::span<const parallel::ParameterId> stack, const Tensor& dy, const Tensor& x) {
    const auto [values, written] = context_.store.gradients(stack).front();
    context_.device.matmul_group({{.a = used_rows(pool, dy),
                                   .b = used_rows(pool, x),
                                   .c = values,
                                   .transpose_a = true,
                                   .addend = written ? values : Tensor{}},
                                  pool.offsets});
  };
  add(gates_and_ups_, pool.hidden, pool.input);
  add(downs_, doutput, pool.activated);
}

}  // namespace weft::model
