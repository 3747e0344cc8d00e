#include "parallel/tensor/linear.hpp"

#include "base/error.hpp"

namespace weft::parallel {
namespace {

Tensor columns(const Tensor& optional, Range range) {
  return optional ? optional.slice_cols(range) : Tensor{};
}

Tensor rows_if_any(const Tensor& optional, Range range) {
  return optional ? optional.slice_rows(range) : Tensor{};
}

}  // namespace

Linear::Linear(const ParallelContext& context, UnitId unit, const LinearSpec& spec)
    : context_(context),
      input_major_(spec.input_major),
      split_(context.mesh.tp().size() > 1 ? spec.split : Split::none) {
  WEFT_ASSERT(!spec.input_major || spec.projections.size() == 1);
  const int ranks = context.mesh.tp().size();
  const bool by_output = split_ == Split::column || split_ == Split::gathered;
  const auto along_output = [&](const LinearSpec::Projection& projection, Axis axis) {
    const int shards = projection.shards > 0 ? projection.shards : ranks;
    return Placement{axis, shards, projection.sections, shards < ranks};
  };
  const auto append = [](std::vector<Range>& ranges, int64_t size) {
    ranges.push_back(Range{0, size}.shifted(ranges.empty() ? 0 : ranges.back().end));
  };

  for (const LinearSpec::Projection& projection : spec.projections) {
    ParameterSpec weight{
        projection.name + ".weight", {projection.features, spec.in_features}, {.init_std = spec.init_std}};
    if (input_major_) std::swap(weight.shape[0], weight.shape[1]);
    const Axis axis = by_output == input_major_ ? Axis::cols : Axis::rows;
    if (split_ != Split::none)
      weight.placement = by_output ? along_output(projection, axis) : Placement{axis, ranks};
    weights_.push_back(context.store.declare(unit, weight));
    const LocalShape& local = context.store.local_shape(weights_.back());
    append(whole_features_, projection.features);
    append(own_features_, input_major_ ? local.cols : local.rows);
  }
  context.store.join(weights_);
  if (!spec.has_bias) return;
  for (const LinearSpec::Projection& projection : spec.projections) {
    const Placement placement = by_output ? along_output(projection, Axis::cols) : context.between_layers();
    biases_.push_back(
        context.store.declare(unit, {projection.name + ".bias", {projection.features}, {}, placement}));
  }
  context.store.join(biases_);
}

Tensor Linear::forward(const Tensor& x, int64_t tokens, const Epilogue& epilogue) const {
  if (split_ == Split::none) return forward_whole(x, epilogue);
  if (split_ == Split::column) return forward_column(x, tokens, epilogue);
  return split_ == Split::gathered ? forward_gathered(x, epilogue) : forward_row(own_input(x), epilogue);
}

Tensor Linear::forward_whole(const Tensor& x, const Epilogue& epilogue) const {
  Tensor y = context_.activation(x.rows, out_features());
  const bool drops = epilogue.dropout.rate > 0;
  multiply(x, {.c = y,
               .bias = joined_bias(),
               .addend = drops ? Tensor{} : epilogue.residual,
               .activated = epilogue.activated,
               .activation = epilogue.activation});
  if (drops) finish(y, {}, epilogue);
  return y;
}

Tensor Linear::forward_column(const Tensor& x, int64_t tokens, const Epilogue& epilogue) const {
  WEFT_ASSERT(!epilogue.residual && epilogue.dropout.rate == 0);
  Tensor y = context_.activation(tokens, out_features());
  const Tensor bias = joined_bias();
  context_.gather_tokens(x, tokens, [&](Range rows, const Tensor& block) {
    multiply(block, {.c = y.slice_rows(rows),
                     .bias = bias,
                     .activated = rows_if_any(epilogue.activated, rows),
                     .activation = epilogue.activation});
  });
  return y;
}

Tensor Linear::forward_gathered(const Tensor& x, const Epilogue& epilogue) const {
  const Tensor own = context_.activation(x.rows, own_features_.back().end);
  multiply(x, {.c = own, .bias = joined_bias()});
  Tensor y = context_.activation(x.rows, out_features());
  for (size_t i = 0; i < weights_.size(); ++i) {
    context_.gather_columns(own.slice_cols(own_features_[i]), y.slice_cols(whole_features_[i]));
  }
  finish(y, {}, epilogue);
  return y;
}

Tensor Linear::forward_row(const Tensor& x, const Epilogue& epilogue) const {
  Tensor y = context_.reduce_tokens(x.rows, out_features(), [&](Range rows, const Tensor& block) {
    multiply(x.slice_rows(rows), {.c = block});
  });
  finish(y, joined_bias(), epilogue);
  return y;
}

void Linear::finish(const Tensor& y, const Tensor& bias, const Epilogue& epilogue) const {
  if (bias || epilogue.residual || epilogue.dropout.rate > 0) {
    const BiasDropoutAdd sum{y, y, bias, epilogue.residual, epilogue.dropout, epilogue.places};
    if (epilogue.deferred != nullptr) {
      *epilogue.deferred = sum;
    } else {
      context_.device.bias_dropout_add(sum);
    }
  }
  if (epilogue.activated) context_.device.activate({epilogue.activation, y, epilogue.activated});
}

Tensor Linear::backward(const Tensor& x, const Tensor& dy, WgradQueue& queue) const {
  if (split_ == Split::column) return backward_column(x, dy, queue);
  if (split_ != Split::gathered) return backward_row(x, dy, queue);
  const Tensor own = context_.activation(dy.rows, own_features_.back().end);
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Range whole = whole_features_[i];
    context_.device.copy(dy.slice_cols(context_.own_part(whole.size()).shifted(whole.begin)),
                         own.slice_cols(own_features_[i]));
  }
  return backward_column(x, own, queue);
}

void Linear::backward_through(Activation activation, const Tensor& preactivation, const Tensor& x,
                              const Tensor& dy, WgradQueue& queue) const {
  if (split_ == Split::none || split_ == Split::row) {
    backward_row(x, dy, queue, {.preactivation = preactivation, .activation = activation});
  } else {
    context_.device.activate_backward({activation, preactivation, backward(x, dy, queue), preactivation});
  }
}

// Only a rank's own tokens were saved, so the others' are gathered again for the weight's gradient.
Tensor Linear::backward_column(const Tensor& x, const Tensor& dy, WgradQueue& queue) const {
  Tensor all_x;
  Handle gathering = context_.start_gather_tokens(x, dy.rows, all_x);
  return context_.reduce_tokens(
      dy.rows, x.cols,
      [&](Range rows, const Tensor& block) { multiply_backward(dy.slice_rows(rows), {.c = block}); },
      [&] {
        gathering.wait();
        queue_gradients(queue, all_x, dy, dy);
      });
}

// This also serves a layer that is not split.
Tensor Linear::backward_row(const Tensor& x, const Tensor& dy, WgradQueue& queue, const Matmul& fused) const {
  Tensor dx = context_.device.allocate_like(x);
  const Tensor all_dy = context_.gather_tokens(dy, x.rows, [&](Range rows, const Tensor& block) {
    multiply_backward(block, {.c = own_input(dx).slice_rows(rows),
                              .preactivation = rows_if_any(fused.preactivation, rows),
                              .activation = fused.activation});
  });
  queue_gradients(queue, own_input(x), all_dy, dy);
  if (split_ == Split::sliced) context_.gather_columns(own_input(dx), dx);
  return dx;
}

void Linear::queue_gradients(WgradQueue& queue, const Tensor& x, const Tensor& dy,
                             const Tensor& dy_of_bias) const {
  queue.add([this, x, dy, dy_of_bias] {
    add_weight_gradients(x, dy);
    add_bias_gradients(dy_of_bias);
  });
}

Tensor Linear::joined_bias() const {
  const std::vector<Tensor> runs = context_.store.weights(biases_);
  if (runs.size() <= 1) return runs.empty() ? Tensor{} : runs.front();
  Tensor joined = context_.activation(1, own_features_.back().end);
  Range range;
  for (const Tensor& run : runs) {
    range = {range.end, range.end + run.cols};
    context_.device.copy(run, joined.slice_cols(range));
  }
  return joined;
}

void Linear::multiply(const Tensor& x, const Matmul& into) const {
  const std::vector<Tensor> weights = context_.store.weights(weights_);
  WEFT_ASSERT(weights.size() == 1 || !into.activated);
  Range range;
  for (const Tensor& weight : weights) {
    range = {range.end, range.end + features_of(weight)};
    context_.device.matmul({.a = x,
                            .b = weight,
                            .c = into.c.slice_cols(range),
                            .transpose_b = !input_major_,
                            .bias = columns(into.bias, range),
                            .addend = columns(into.addend, range),
                            .activated = into.activated,
                            .activation = into.activation});
  }
}

void Linear::multiply_backward(const Tensor& dy, const Matmul& into) const {
  const std::vector<Tensor> weights = context_.store.weights(weights_);
  WEFT_ASSERT(weights.size() == 1 || !into.preactivation);
  Range range;
  Tensor sum_so_far;
  for (const Tensor& weight : weights) {
    range = {range.end, range.end + features_of(weight)};
    context_.device.matmul({.a = dy.slice_cols(range),
                            .b = weight,
                            .c = into.c,
                            .transpose_b = input_major_,
                            .addend = sum_so_far,
                            .preactivation = into.preactivation,
                            .activation = into.activation});
    sum_so_far = into.c;
  }
}

void Linear::add_weight_gradients(const Tensor& x, const Tensor& dy) const {
  Range range;
  for (const auto& [values, written] : context_.store.gradients(weights_)) {
    range = {range.end, range.end + features_of(values)};
    const Tensor dy_part = dy.slice_cols(range);
    context_.device.matmul({.a = input_major_ ? x : dy_part,
                            .b = input_major_ ? dy_part : x,
                            .c = values,
                            .transpose_a = true,
                            .addend = written ? values : Tensor{}});
  }
}

void Linear::add_bias_gradients(const Tensor& dy) const {
  Range range;
  for (const Gradient& gradient : context_.store.gradients(biases_)) {
    range = {range.end, range.end + gradient.values.cols};
    context_.device.add_column_sums({dy.slice_cols(range), context_.store.gradient_to_add_to(gradient)});
  }
}

}  // namespace weft::parallel
