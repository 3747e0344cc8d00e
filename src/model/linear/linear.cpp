#include "model/linear/linear.hpp"

#include <utility>

#include "base/assert.hpp"

namespace weft::model {
namespace {

using parallel::Axis, parallel::Placement, parallel::Split;

Epilogue for_rows(Epilogue epilogue, Range rows) {
  for (Tensor* tensor : {&epilogue.addend, &epilogue.activated, &epilogue.preactivation}) {
    if (*tensor) *tensor = tensor->slice_rows(rows);
  }
  return epilogue;
}

}  // namespace

Linear::Linear(const parallel::ParallelContext& context, parallel::UnitId unit, const LinearSpec& spec)
    : rank_(context),
      split_(context.mesh.tp().size() > 1 ? spec.split : Split::none),
      context_{context.device, context.mesh, context.store,
               context.sequence_parallel && split_ != Split::none, context.plan},
      weight_(context, declare(unit, spec),
              {.input_major = spec.input_major, .takes_fp8 = spec.role == parallel::Role::hidden}),
      lora_(spec.lora ? Lora::declare(context, unit, *spec.lora, weight_.ids()) : std::nullopt) {}

// Returns the matrices.
std::vector<parallel::ParameterId> Linear::declare(parallel::UnitId unit, const LinearSpec& spec) {
  parallel::ParameterStore& store = context_.store;
  const int ranks = context_.mesh.tp().size();
  const bool by_output = split_ == Split::column || split_ == Split::gathered;
  const auto along_output = [&](const LinearSpec::Projection& projection, Axis axis) {
    const int shards = projection.shards > 0 ? projection.shards : ranks;
    return Placement{.axis = axis,
                     .shards = shards,
                     .sections = split_ == Split::column ? projection.sections : std::vector<int64_t>{},
                     .partial_gradient = shards < ranks};
  };
  const auto append = [](std::vector<Range>& ranges, int64_t size) {
    ranges.push_back(Range{0, size}.shifted(ranges.empty() ? 0 : ranges.back().end));
  };

  std::vector<parallel::ParameterId> matrices;
  for (const LinearSpec::Projection& projection : spec.projections) {
    parallel::ParameterSpec weight{.name = projection.name + ".weight",
                                   .shape = {projection.features, spec.in_features},
                                   .role = spec.role,
                                   .initializer = {.init_std = spec.init_std},
                                   .placement = rank_.between_layers(),
                                   .input_major = spec.input_major};
    if (spec.input_major) std::swap(weight.shape[0], weight.shape[1]);
    const Axis axis = by_output == spec.input_major ? Axis::cols : Axis::rows;
    if (split_ != Split::none)
      weight.placement = by_output ? along_output(projection, axis) : Placement{axis, ranks};
    matrices.push_back(store.declare(unit, weight));
    append(whole_features_, projection.features);
    append(own_features_, store.entry(matrices.back()).outputs());
  }
  if (!spec.has_bias) return matrices;
  for (const LinearSpec::Projection& projection : spec.projections) {
    biases_.push_back(store.declare(
        unit, {.name = projection.name + ".bias",
               .shape = {projection.features},
               .role = parallel::Role::bias,
               .placement = by_output ? along_output(projection, Axis::cols) : rank_.between_layers()}));
  }
  store.join(biases_);
  return matrices;
}

Lora::Mask Linear::mask_in(ForwardContext* context) const {
  const Lora::Mask mask = lora_ ? lora_->mask_in(context) : Lora::Mask{};
  return split_ == Split::none ? mask.of_rows(rank_.own_tokens(mask.places.rows)) : mask;
}

GemmOperand Linear::prepare(const Tensor& x, Uses uses) const {
  if (split_ == Split::sliced || (split_ == Split::column && context_.sequence_parallel)) return x;
  uses.now &= !context_.sequence_parallel;  // It is multiplied a block of tokens at a time.
  uses.wgrad &= !lora_;                     // Its wgrad takes the values.
  return weight_.prepare(x, uses);
}

void Linear::fprop(const GemmOperand& x, const Tensor& y, Epilogue epilogue, const Lora::Mask& mask) const {
  if (lora_) lora_->fprop(x.values, y, std::exchange(epilogue.addend, y), mask);
  weight_.fprop(x, y, epilogue);
}

void Linear::dgrad(const GemmOperand& dy, const Tensor& dx, Epilogue epilogue, const Lora::Mask& mask) const {
  if (lora_) lora_->dgrad(dy.values, epilogue.addend = dx, mask);
  weight_.dgrad(dy, dx, epilogue);
}

OpenSum Linear::project(const GemmOperand& x, int64_t tokens, Epilogue epilogue,
                        const Lora::Mask& mask) const {
  if (split_ == Split::row || split_ == Split::sliced) {
    const Tensor y = context_.reduce_tokens(x.tokens(), out_features(), [&](Range rows, const Tensor& block) {
      fprop(own_input(x).slice_rows(rows), block, {}, mask.of_rows(rows));
    });
    return {.y = y, .bias = joined_bias()};
  }
  if (split_ == Split::gathered) {
    const Tensor own = context_.activation(x.tokens(), own_features_.back().end);
    fprop(x, own, {.bias = joined_bias()}, mask);
    const Tensor y = context_.activation(x.tokens(), out_features());
    for (size_t i = 0; i < own_features_.size(); ++i)
      context_.gather_columns(own.slice_cols(own_features_[i]), y.slice_cols(whole_features_[i]));
    return {.y = y};
  }
  const Tensor y = context_.activation(split_ == Split::column ? tokens : x.tokens(), out_features());
  epilogue.bias = joined_bias();
  context_.gather_tokens(x.values, y.rows, [&](Range rows, const Tensor& block) {
    fprop(as_operand(block, x), y.slice_rows(rows), for_rows(epilogue, rows), mask.of_rows(rows));
  });
  return {.y = y, .has_epilogue = true};
}

Tensor Linear::forward(const GemmOperand& x, int64_t tokens, const Tensor& activated, Activation activation,
                       ForwardContext* context) const {
  auto [y, bias, has_epilogue] =
      project(x, tokens, {.activated = activated, .activation = activation}, mask_in(context));
  if (bias) context_.device.bias_dropout_add({.x = y, .y = y, .bias = bias});
  if (activated && !has_epilogue)
    context_.device.activate({.activation = activation, .x = y, .y = activated});
  return y;
}

Tensor Linear::backward(const GemmOperand& x, const Tensor& dy, parallel::WgradQueue& queue,
                        ForwardContext* context) const {
  const Lora::Mask mask = mask_in(context);
  if (split_ == Split::column) return backward_column(x, dy, queue, mask);
  if (split_ != Split::gathered) return backward_row(x, dy, queue, mask);
  const Tensor own = context_.activation(dy.rows, own_features_.back().end);
  for (size_t i = 0; i < own_features_.size(); ++i) {
    const Range whole = whole_features_[i];
    context_.device.copy(dy.slice_cols(context_.own_part(whole.size()).shifted(whole.begin)),
                         own.slice_cols(own_features_[i]));
  }
  return backward_column(x, own, queue, mask);
}

void Linear::backward_through(Activation activation, const Tensor& preactivation, const GemmOperand& x,
                              const Tensor& dy, parallel::WgradQueue& queue, ForwardContext* context) const {
  if (split_ == Split::none || split_ == Split::row) {
    backward_row(x, dy, queue, mask_in(context), {.preactivation = preactivation, .activation = activation});
  } else {
    context_.device.activate_backward({.activation = activation,
                                       .x = preactivation,
                                       .dy = backward(x, dy, queue, context),
                                       .dx = preactivation});
  }
}

// Only a rank's own tokens were saved, so the others' are gathered again for wgrad.
Tensor Linear::backward_column(const GemmOperand& x, const Tensor& dy, parallel::WgradQueue& queue,
                               const Lora::Mask& mask) const {
  Tensor all_x;
  Handle gathering = context_.start_gather_tokens(x.values, dy.rows, all_x);
  const GemmOperand prepared = context_.sequence_parallel ? dy : weight_.prepare_gradient(dy, x);
  return context_.reduce_tokens(
      dy.rows, x.values.cols,
      [&](Range rows, const Tensor& block) {
        dgrad(prepared.slice_rows(rows), block, {}, mask.of_rows(rows));
      },
      [&] {
        gathering.wait();
        queue_wgrad(queue, as_operand(all_x, x), prepared, dy, mask);
      });
}

// This also serves a layer that is not split.
Tensor Linear::backward_row(const GemmOperand& x, const Tensor& dy, parallel::WgradQueue& queue,
                            const Lora::Mask& mask, const Epilogue& epilogue) const {
  Tensor dx = context_.device.allocate_like(x.values);
  const GemmOperand prepared = context_.sequence_parallel ? dy : weight_.prepare_gradient(dy, x);
  const Tensor all_dy = context_.gather_tokens(dy, x.tokens(), [&](Range rows, const Tensor& block) {
    dgrad(as_operand(block, prepared), own_features_of(dx).slice_rows(rows), for_rows(epilogue, rows),
          mask.of_rows(rows));
  });
  queue_wgrad(queue, own_input(x), as_operand(all_dy, prepared), dy, mask);
  if (split_ == Split::sliced) context_.gather_columns(own_features_of(dx), dx);
  return dx;
}

void Linear::queue_wgrad(parallel::WgradQueue& queue, const GemmOperand& x, const GemmOperand& dy,
                         const Tensor& dy_of_bias, const Lora::Mask& mask) const {
  if (lora_) lora_->queue_wgrad(queue, x.values, dy.values, mask);
  queue.add(
      [this, x = x.for_wgrad(), dy = dy.for_wgrad(), dy_of_bias = biases_.empty() ? Tensor{} : dy_of_bias] {
        weight_.wgrad(x, dy);
        Range columns;
        for (const parallel::Gradient& gradient : context_.store.gradients().of(biases_)) {
          columns = {columns.end, columns.end + gradient.values.cols};
          if (!gradient.values) continue;
          context_.device.add_column_sums(
              {.x = dy_of_bias.slice_cols(columns), .sums = context_.store.gradients().to_add_to(gradient)});
        }
      });
}

Tensor Linear::joined_bias() const {
  const std::vector<Tensor> runs = context_.store.weights().of(biases_);
  if (runs.size() <= 1) return runs.empty() ? Tensor{} : runs.front();
  Tensor joined = context_.activation(1, own_features_.back().end);
  Range range;
  for (const Tensor& run : runs) {
    range = {range.end, range.end + run.cols};
    context_.device.copy(run, joined.slice_cols(range));
  }
  return joined;
}

}  // namespace weft::model
