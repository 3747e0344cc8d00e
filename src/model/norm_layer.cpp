#include "model/norm_layer.hpp"

namespace weft::model {

NormLayer::NormLayer(Context& context, parallel::UnitId unit, const std::string& name, int64_t width,
                     const parallel::Placement& placement)
    : context_(context),
      width_(width),
      weight_(context.store.declare(unit, {name + ".weight", {width}, {.constant = 1}, placement})) {
  if (context.config.layer_norm)
    bias_ = context.store.declare(unit, {name + ".bias", {width}, {}, placement});
}

Tensor NormLayer::forward_after(const BiasDropoutAdd& sum, Record& record, Tensor y) const {
  const Tensor& x = sum.y;
  Device& device = context_.device;
  if (!y) y = device.allocate_like(x);
  record.x = x;
  record.rstd = device.allocate(DType::fp32, x.rows, x.cols / width_);
  if (context_.config.layer_norm) record.mean = device.allocate_like(record.rstd);
  device.norm({.x = x,
               .weight = context_.store.weight(weight_),
               .bias = bias_ ? context_.store.weight(*bias_) : Tensor{},
               .y = y,
               .mean = record.mean,
               .rstd = record.rstd,
               .epsilon = context_.config.norm_epsilon,
               .sum = sum});
  return y;
}

Tensor NormLayer::repeat(const Record& record) const {
  Record again;
  return forward(record.x, again);
}

void NormLayer::backward(const Record& record, const Tensor& dy, const Tensor& addend) const {
  parallel::ParameterStore& store = context_.store;
  context_.device.norm_backward(
      {.x = record.x,
       .weight = store.weight(weight_),
       .mean = record.mean,
       .rstd = record.rstd,
       .dy = dy,
       .addend = addend,
       .dx = dy,
       .dweight = store.gradient_to_add_to(store.gradient(weight_)),
       .dbias = bias_ ? store.gradient_to_add_to(store.gradient(*bias_)) : Tensor{}});
}

}  // namespace weft::model
