#include "model/moe/router.hpp"

#include <cmath>

namespace weft::model {
namespace {

template <class T>
std::vector<T> on_host(Device& device, const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  device.download(tensor, values.data());
  return values;
}

}  // namespace

Router::Router(const BlockPlace& place, const MoESpec& spec)
    : context_(place.context),
      spec_(spec),
      layer_(place.layer),
      weight_(context_, {context_.store.declare(
                            place.unit, {.name = place.name_of(spec.router) + ".weight",
                                         .shape = {spec.count, place.config.hidden_size},
                                         .role = parallel::Role::router,
                                         .initializer = {.init_std = place.config.init_std},
                                         .placement = {.partial_gradient = context_.mesh.tp().size() > 1}})}),
      norm_(place.norm(spec.before_router, place.config.hidden_size,
                       context_.store.spec(weight_.ids().front()).placement)),
      aux_loss_(place, spec) {
  const auto declare = [&](const std::string& name, parallel::Role role, float first) {
    return context_.store.declare(place.unit,
                                  {.name = place.name_of(name),
                                   .shape = {spec.count},
                                   .role = role,
                                   .initializer = {.constant = first},
                                   .placement = context_.store.spec(weight_.ids().front()).placement});
  };
  if (spec.router_bias) bias_ = declare(spec.router + ".bias", parallel::Role::bias, 0);
  if (!spec.choice_bias.empty()) choice_bias_ = declare(spec.choice_bias, parallel::Role::buffer, 0);
  if (!spec.expert_scales.empty()) expert_scales_ = declare(spec.expert_scales, parallel::Role::bias, 1);
}

Scoring Router::scoring() const {
  const auto in_fp32 = [&](std::optional<parallel::ParameterId> id) {
    return id ? parallel::as_fp32(context_.device, context_.store.weights().of(*id)) : Tensor{};
  };
  return {.sigmoid = spec_.sigmoid,
          .choice_bias = in_fp32(choice_bias_),
          .groups = spec_.groups,
          .top_groups = spec_.top_groups,
          .scale = spec_.weight_scale,
          .expert_scales = in_fp32(expert_scales_)};
}

void Router::choose(ForwardContext& forward, const Tensor& x, Routing& routing) const {
  Device& device = context_.device;
  routing.probabilities = device.allocate(DType::fp32, x.rows, spec_.count);
  routing.experts = device.allocate(DType::i32, x.rows, spec_.top_k);
  routing.weights = device.allocate(DType::fp32, x.rows, spec_.top_k);
  Route call{.logits = device.allocate_like(routing.probabilities),
             .probabilities = routing.probabilities,
             .experts = routing.experts,
             .weights = routing.weights,
             .normalizes = spec_.normalizes,
             .scoring = scoring()};
  NormLayer::Record unused;
  weight_.fprop(norm_ ? norm_->forward(x, unused) : x, call.logits,
                {.bias = bias_ ? context_.store.weights().of(*bias_) : Tensor{}});
  call.logits = forward.scaled(spec_.logit_scale, call.logits);
  device.route(call);
  if (forward.pass.review_routing) review(forward, call);
}

void Router::review(ForwardContext& forward, Route call) const {
  Device& device = context_.device;
  std::vector<int32_t> chosen = on_host<int32_t>(device, call.experts);
  std::vector<float> probabilities = on_host<float>(device, call.probabilities);
  const std::vector<float> bias =
      choice_bias_ ? on_host<float>(device, call.scoring.choice_bias) : std::vector<float>(1);
  for (size_t i = 0; spec_.sigmoid && i < probabilities.size(); ++i)
    probabilities[i] = std::exp(probabilities[i] + bias[i % bias.size()]);
  forward.pass.review_routing(layer_, on_host<int32_t>(device, forward.batch.places()), probabilities,
                              chosen);
  device.upload(chosen.data(), call.experts);
  call.is_given = true;
  device.route(call);
}

Routing Router::forward(ForwardContext& forward, const Tensor& x) const {
  Device& device = context_.device;
  Routing routing{.slots = device.allocate(DType::i32, x.rows, spec_.top_k),
                  .tokens = device.allocate(DType::i32, x.rows * spec_.top_k, 1),
                  .offsets = device.allocate(DType::i32, 1, spec_.count + 1)};
  choose(forward, x, routing);
  device.sort_by_expert({routing.experts, routing.slots, routing.tokens, routing.offsets});
  return routing;
}

void Router::backward(ForwardContext& forward, const Tensor& x, const Routing& routing,
                      const Tensor& dweights, const Tensor& dx, parallel::WgradQueue& queue) const {
  Device& device = context_.device;
  const RouteBackward call{
      .probabilities = routing.probabilities,
      .experts = routing.experts,
      .dweights = dweights,
      .normalizes = spec_.normalizes,
      .bounds = forward.batch.sequence_bounds(),
      .slopes = routing.slopes,
      .dlogits = context_.activation(x.rows, spec_.count),
      .scoring = scoring(),
      .scale_terms = expert_scales_ ? device.allocate_like(routing.probabilities) : Tensor{}};
  device.route_backward(call);
  const Tensor dlogits = forward.scaled(spec_.logit_scale, call.dlogits);
  if (expert_scales_)
    device.add_column_sums({call.scale_terms, context_.gradient_to_add_to(*expert_scales_)});
  if (bias_) device.add_column_sums({dlogits, context_.gradient_to_add_to(*bias_)});
  Tensor input = x;
  if (norm_) {
    NormLayer::Record record;
    input = norm_->forward(x, record);
    const Tensor dinput = device.allocate_like(x);
    weight_.dgrad(dlogits, dinput);
    norm_->backward(record, dinput, dx, dx);
  } else {
    weight_.dgrad(dlogits, dx, {.addend = dx});
  }
  queue.add([this, input, dlogits] { weight_.wgrad(input, dlogits); });
}

}  // namespace weft::model
