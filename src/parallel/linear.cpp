#include "parallel/linear.hpp"

#include "core/error.hpp"

namespace weft {
namespace {

Tensor columns(const Tensor& optional, Range range) {
  return optional ? optional.slice_cols(range) : Tensor{};
}

}  // namespace

Linear::Linear(const Site& site, UnitId unit, const LinearSpec& spec)
    : site_(site), input_major_(spec.input_major) {
  WEFT_ASSERT(!spec.input_major || spec.projections.size() == 1);
  // All weights before any bias, so that they lie together and make one product.
  for (const auto& [name, features] : spec.projections) {
    const auto shape =
        input_major_ ? std::vector{spec.in_features, features} : std::vector{features, spec.in_features};
    weights_.push_back(site.store.declare(unit, {name + ".weight", shape, {.deviation = spec.deviation}}));
    out_features_ += features;
  }
  if (!spec.has_bias) return;
  for (const auto& [name, features] : spec.projections) {
    biases_.push_back(site.store.declare(unit, {name + ".bias", {features}}));
  }
}

Tensor Linear::forward(const Tensor& x, const Epilogue& epilogue) const {
  Tensor y = site_.activation(x.rows, out_features_);
  const bool drops = epilogue.dropout.rate > 0;
  multiply(x, {.c = y,
               .bias = joined_bias(),
               .addend = drops ? Tensor{} : epilogue.residual,
               .activated = epilogue.activated,
               .activation = epilogue.activation});
  if (drops) {
    site_.device.combine({.x = y,
                          .y = y,
                          .addend = epilogue.residual,
                          .dropout = epilogue.dropout,
                          .places = epilogue.places});
  }
  return y;
}

Tensor Linear::backward(const Tensor& x, const Tensor& dy, WeightQueue& queue) const {
  Tensor dx = site_.device.allocate_like(x);
  multiply_backward(dy, dx);
  queue.add([this, x, dy] {
    add_weight_gradients(x, dy);
    add_bias_gradients(dy);
  });
  return dx;
}

Tensor Linear::joined_bias() const {
  const std::vector<Tensor> runs = site_.store.weights(biases_);
  if (runs.size() <= 1) return runs.empty() ? Tensor{} : runs.front();
  Tensor joined = site_.activation(1, out_features_);
  Range range;
  for (const Tensor& run : runs) {
    range = {range.end, range.end + run.cols};
    site_.device.copy(run, joined.slice_cols(range));
  }
  return joined;
}

void Linear::multiply(const Tensor& x, const Matmul& into) const {
  Range range;
  for (const Tensor& weight : site_.store.weights(weights_)) {
    range = {range.end, range.end + features_of(weight)};
    site_.device.matmul({.a = x,
                         .b = weight,
                         .c = into.c.slice_cols(range),
                         .transpose_b = !input_major_,
                         .bias = columns(into.bias, range),
                         .addend = columns(into.addend, range),
                         .activated = columns(into.activated, range),
                         .activation = into.activation});
  }
}

void Linear::multiply_backward(const Tensor& dy, const Tensor& dx) const {
  Range range;
  Tensor sum_so_far;
  for (const Tensor& weight : site_.store.weights(weights_)) {
    range = {range.end, range.end + features_of(weight)};
    site_.device.matmul(
        {.a = dy.slice_cols(range), .b = weight, .c = dx, .transpose_b = input_major_, .addend = sum_so_far});
    sum_so_far = dx;
  }
}

void Linear::add_weight_gradients(const Tensor& x, const Tensor& dy) const {
  Range range;
  for (const auto& [values, written] : site_.store.gradients(weights_)) {
    range = {range.end, range.end + features_of(values)};
    const Tensor dy_part = dy.slice_cols(range);
    site_.device.matmul({.a = input_major_ ? x : dy_part,
                         .b = input_major_ ? dy_part : x,
                         .c = values,
                         .transpose_a = true,
                         .addend = written ? values : Tensor{}});
  }
}

void Linear::add_bias_gradients(const Tensor& dy) const {
  Range range;
  for (const Gradient& gradient : site_.store.gradients(biases_)) {
    range = {range.end, range.end + gradient.values.cols};
    site_.device.add_column_sums(dy.slice_cols(range), site_.store.gradient_to_add_to(gradient));
  }
}

}  // namespace weft
