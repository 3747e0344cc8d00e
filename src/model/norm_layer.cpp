#include "model/norm_layer.hpp"

namespace weft::model {

NormLayer::NormLayer(const parallel::ParallelContext& context, parallel::UnitId unit, const NormSpec& spec,
                     int64_t width, const parallel::Placement& placement)
    : context_(context),
      width_(width),
      epsilon_(spec.epsilon),
      gain_offset_(spec.gain_offset),
      is_split_(placement.axis != parallel::Axis::none) {
  if (spec.name.empty()) return;
  const auto declare = [&](const char* suffix, float value) {
    return context.store.declare(unit, {.name = spec.name + suffix,
                                        .shape = {width},
                                        .role = parallel::Role::norm,
                                        .initializer = {.constant = value},
                                        .placement = placement});
  };
  weight_ = declare(spec.names_tensor ? "" : ".weight", 1 - gain_offset_);
  width_ = context.store.local_shape(*weight_).cols;
  if (spec.layer_norm) bias_ = declare(".bias", 0);
}

// Gives the call its parameters and its statistics.
void NormLayer::run(Norm call, Record& record) const {
  Device& device = context_.device;
  record.x = call.x;
  call.rstd = record.rstd = device.allocate(DType::fp32, call.x.rows, call.x.cols / width_);
  call.weight = weight();
  call.weight_offset = gain_offset_;
  call.split = across_ranks(call.x, call.x);
  if (is_split_) record.y = call.y;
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

Tensor NormLayer::weight() const {
  if (weight_) return context_.store.weights().of(*weight_);
  return context_.device.zeros(context_.store.options().compute_type, 1, width_, Purpose::workspace);
}

// Ranks that hold the same part all add it. The count of parts has them all too, so the means come out right.
SplitNorm NormLayer::across_ranks(const Tensor& a, const Tensor& b) const {
  if (!is_split_) return {};
  const Tensor sums = context_.device.allocate(DType::fp32, a.rows, 1);
  context_.device.attention_delta({a, b, sums});
  context_.mesh.tp().all_reduce(sums).wait();
  return {sums, context_.mesh.tp().size()};
}

void NormLayer::backward(const Record& record, const Tensor& dy, const Tensor& dx, const Tensor& addend,
                         const Rope& rope) const {
  context_.device.norm_backward(
      {.x = record.x,
       .weight = weight(),
       .mean = record.mean,
       .rstd = record.rstd,
       .dy = dy,
       .addend = addend,
       .dx = dx,
       .dweight = weight_ ? context_.gradient_to_add_to(*weight_)
                          : context_.device.zeros(DType::fp32, 1, width_, Purpose::workspace),
       .dbias = bias_ ? context_.gradient_to_add_to(*bias_) : Tensor{},
       .rope = rope,
       .weight_offset = gain_offset_,
       // RoPE on both leaves y·dy as it is.
       .split = across_ranks(record.y, dy)});
}

}  // namespace weft::model
