#include "model/expert_bank.hpp"

#include <fmt/core.h>

namespace weft {
namespace {

// The rest of a pool is garbage.
Tensor used_rows(const ExpertBank::Pool& pool, const Tensor& tensor) {
  int64_t used = 0;
  for (const Range rows : pool.rows) used += rows.size();
  return tensor.slice_rows({0, used});
}

}  // namespace

ExpertBank::ExpertBank(Context& context, UnitId unit, const std::string& prefix) : context_(context) {
  const DecoderConfig& config = context.config;
  const Group& holders = context.mesh.ep();
  for (int number = 0; number < config.experts.count; ++number) {
    const int holder = number / (config.experts.count / holders.size());
    const auto declare = [&](const std::string& name, Axis inner) {
      std::vector shape{config.experts.width, config.width};
      if (inner == Axis::cols) std::swap(shape[0], shape[1]);
      return context.store.declare(
          unit, {fmt::format("{}.{}.{}.weight", prefix, number, name),
                 shape,
                 {.deviation = config.deviation},
                 {.axis = inner, .shards = context.mesh.tp().size(), .expert_rank = holder}});
    };
    const Expert expert{
        {declare(config.names.expert_gate, Axis::rows), declare(config.names.expert_up, Axis::rows)},
        declare(config.names.expert_down, Axis::cols)};
    if (holder == holders.rank()) experts_.push_back(expert);
  }
}

void ExpertBank::for_each_busy(const Pool& pool,
                               const std::function<void(const Expert&, Range)>& visit) const {
  for (size_t i = 0; i < experts_.size(); ++i) {
    if (!pool.rows[i].empty()) visit(experts_[i], pool.rows[i]);
  }
}

void ExpertBank::complete(Pool& pool) const {
  const int64_t width = context_.own_part(context_.config.experts.width).size();
  if (!pool.hidden) {
    pool.hidden = context_.activation(pool.input.rows, 2 * width);
    std::vector<Matmul> products;
    for_each_busy(pool, [&](const Expert& expert, Range rows) {
      Range columns;
      for (const Tensor& weight : context_.store.weights(expert.gate_and_up)) {
        columns = {columns.end, columns.end + weight.rows};
        products.push_back({.a = pool.input.slice_rows(rows),
                            .b = weight,
                            .c = pool.hidden.slice({rows, columns}),
                            .transpose_b = true});
      }
    });
    context_.device.matmul_group(products);
  }
  if (pool.activated) return;
  pool.activated = context_.activation(pool.input.rows, width);
  context_.device.activate(
      {context_.config.activation, used_rows(pool, pool.hidden), used_rows(pool, pool.activated)});
}

void ExpertBank::project(const Pool& pool, const Tensor& output) const {
  std::vector<Matmul> products;
  for_each_busy(pool, [&](const Expert& expert, Range rows) {
    products.push_back({.a = pool.activated.slice_rows(rows),
                        .b = context_.store.weight(expert.down),
                        .c = output.slice_rows(rows),
                        .transpose_b = true});
  });
  context_.device.matmul_group(products);
}

void ExpertBank::backward(const Pool& pool, const Tensor& doutput, const Tensor& dinput,
                          WeightQueue& queue) const {
  Device& device = context_.device;
  const Tensor dactivated = device.allocate_like(pool.activated);
  std::vector<Matmul> through_down;
  // A gate and an up weight that do not lie together take two products, of which the second adds to the
  // first.
  std::array<std::vector<Matmul>, 2> through_up;
  for_each_busy(pool, [&](const Expert& expert, Range rows) {
    through_down.push_back({.a = doutput.slice_rows(rows),
                            .b = context_.store.weight(expert.down),
                            .c = dactivated.slice_rows(rows)});
    const Tensor sum = dinput.slice_rows(rows);
    Range columns;
    size_t turn = 0;
    for (const Tensor& weight : context_.store.weights(expert.gate_and_up)) {
      columns = {columns.end, columns.end + weight.rows};
      through_up.at(turn).push_back({.a = pool.hidden.slice({rows, columns}),
                                     .b = weight,
                                     .c = sum,
                                     .addend = turn > 0 ? sum : Tensor{}});
      ++turn;
    }
  });
  device.matmul_group(through_down);
  const Tensor hidden = used_rows(pool, pool.hidden);
  device.activate_backward({context_.config.activation, hidden, used_rows(pool, dactivated), hidden});
  for (const std::vector<Matmul>& products : through_up) device.matmul_group(products);
  queue.add([this, pool, doutput] { add_weight_gradients(pool, doutput); });
}

// An idle expert's gradient is never written, and the store then takes it as zero.
void ExpertBank::add_weight_gradients(const Pool& pool, const Tensor& doutput) const {
  std::vector<Matmul> products;
  const auto add = [&](const Gradient& gradient, const Tensor& dy, const Tensor& x) {
    products.push_back({.a = dy,
                        .b = x,
                        .c = gradient.values,
                        .transpose_a = true,
                        .addend = gradient.written ? gradient.values : Tensor{}});
  };
  for_each_busy(pool, [&](const Expert& expert, Range rows) {
    Range columns;
    for (const Gradient& gradient : context_.store.gradients(expert.gate_and_up)) {
      columns = {columns.end, columns.end + gradient.values.rows};
      add(gradient, pool.hidden.slice({rows, columns}), pool.input.slice_rows(rows));
    }
    add(context_.store.gradient(expert.down), doutput.slice_rows(rows), pool.activated.slice_rows(rows));
  });
  context_.device.matmul_group(products);
}

}  // namespace weft
