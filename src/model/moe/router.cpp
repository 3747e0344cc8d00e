#include "model/moe/router.hpp"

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
      aux_loss_(place, spec) {}

void Router::choose(ForwardContext& forward, const Tensor& x, Routing& routing) const {
  Device& device = context_.device;
  routing.probabilities = device.allocate(DType::fp32, x.rows, spec_.count);
  routing.experts = device.allocate(DType::i32, x.rows, spec_.top_k);
  routing.weights = device.allocate(DType::fp32, x.rows, spec_.top_k);
  Route call{.logits = device.allocate_like(routing.probabilities),
             .probabilities = routing.probabilities,
             .experts = routing.experts,
             .weights = routing.weights,
             .normalizes = spec_.normalizes};
  weight_.fprop(x, call.logits);
  device.route(call);
  if (!forward.pass.review_routing) return;

  std::vector<int32_t> chosen = on_host<int32_t>(device, routing.experts);
  forward.pass.review_routing(layer_, on_host<int32_t>(device, forward.batch.places()),
                              on_host<float>(device, routing.probabilities), chosen);
  device.upload(chosen.data(), routing.experts);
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
  const Tensor dlogits = context_.activation(x.rows, spec_.count);
  context_.device.route_backward({.probabilities = routing.probabilities,
                                  .experts = routing.experts,
                                  .dweights = dweights,
                                  .normalizes = spec_.normalizes,
                                  .bounds = forward.batch.sequence_bounds(),
                                  .slopes = routing.slopes,
                                  .dlogits = dlogits});
  weight_.dgrad(dlogits, dx, {.addend = dx});
  queue.add([this, x, dlogits] { weight_.wgrad(x, dlogits); });
}

}  // namespace weft::model
