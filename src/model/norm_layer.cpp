#include "model/norm_layer.hpp"

namespace weft::model {

NormLayer::NormLayer(const parallel::ParallelContext& context, parallel::UnitId unit, const NormSpec& spec,
                     int64_t width, const parallel::Placement& placement)
    : context_(context), width_(width), epsilon_(spec.epsilon) {
  const auto declare = [&](const char* suffix, float value) {
    return context.store.declare(unit, {.name = spec.name + suffix,
                                        .shape = {width},
                                        .role = parallel::Role::norm,
                                        .initializer = {.constant = value},
                                        .placement = placement});
  };
  weight_ = declare(".weight", 1);
  if (spec.layer_norm) bias_ = declare(".bias", 0);
}

// Gives the call its parameters and its statistics.
void NormLayer::run(Norm call, Record& record) const {
  Device& device = context_.device;
  record.x = call.x;
  call.rstd = record.rstd = device.allocate(DType::fp32, call.x.rows, call.x.cols / width_);
  call.weight = context_.store.weights().of(weight_);
  call.epsilon = epsilon_;
  if (bias_) {
    call.mean = record.mean = device.allocate_like(record.rstd);
    call.bias = context_.store.weights().of(*bias_);
  }
  device.norm(call);
}

Tensor NormLayer::repeat(const Record& record) const {
  Record again;
  return forward(record.x, again);
}

// The kernel always sums a gradient, so that of a frozen vector is thrown away.
Tensor NormLayer::gradient_of(parallel::ParameterId id) const {
  const parallel::Gradient gradient = context_.store.gradients().of(id);
  return gradient.values ? context_.store.gradients().to_add_to(gradient)
                         : context_.device.zeros(DType::fp32, 1, width_, Purpose::workspace);
}

void NormLayer::backward(const Record& record, const Tensor& dy, const Tensor& dx, const Tensor& addend,
                         const Rope& rope) const {
  context_.device.norm_backward({.x = record.x,
                                 .weight = context_.store.weights().of(weight_),
                                 .mean = record.mean,
                                 .rstd = record.rstd,
                                 .dy = dy,
                                 .addend = addend,
                                 .dx = dx,
                                 .dweight = gradient_of(weight_),
                                 .dbias = bias_ ? gradient_of(*bias_) : Tensor{},
                                 .rope = rope});
}

}  // namespace weft::model
