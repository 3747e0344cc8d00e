#include "model/moe/router.hpp"

#include <bit>
#include <numeric>

namespace weft::model {
namespace {

template <class T>
std::vector<T> on_host(Device& device, const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  device.download(tensor, values.data());
  return values;
}

// A counting sort, which keeps the tokens of each expert in order.
void sort_assignments(Device& device, std::span<const float> expert_bits, const MoESpec& experts,
                      Routing& routing) {
  std::vector<int32_t> next_row(experts.count + 1);
  for (const float bits : expert_bits) ++next_row[std::bit_cast<int32_t>(bits) + 1];
  std::partial_sum(next_row.begin(), next_row.end(), next_row.begin());
  const int64_t count = std::ssize(expert_bits);
  std::vector<int32_t> slots_then_tokens(2 * count);  // One upload for both.
  for (int64_t i = 0, token = 0; i < count; ++token) {
    for (const int64_t end = i + experts.top_k; i < end; ++i) {
      const int32_t slot = next_row[std::bit_cast<int32_t>(expert_bits[i])]++;
      slots_then_tokens[i] = slot;
      slots_then_tokens[count + slot] = static_cast<int32_t>(token);
    }
  }
  const Tensor both = device.indices(slots_then_tokens);
  routing.slots = both.slice_rows({0, count}).reshape(count / experts.top_k, experts.top_k);
  routing.tokens = both.slice_rows({count, 2 * count});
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

Routing Router::forward(ForwardContext& forward, const Tensor& x, parallel::Mode mode) const {
  Device& device = context_.device;
  const parallel::Mesh& mesh = context_.mesh;
  DeviceBatch& batch = forward.batch;
  const int64_t width = int64_t{2} * spec_.count;
  const RoutingReport parts(batch.sequences(), mesh.ep().size(), spec_.count, x.rows * spec_.top_k);
  const Tensor report = device.zeros(DType::fp32, 1, parts.choices.end);
  const Tensor sequence_sums = report.slice_cols(parts.sequence_sums).reshape(batch.sequences(), width);
  const Tensor rank_sums = report.slice_cols(parts.rank_sums);
  Routing routing{.experts = report.slice_cols(parts.choices).reshape(x.rows, spec_.top_k)};
  routing.experts.dtype = DType::i32;

  choose(forward, x, routing);
  device.route_sums({.probabilities = routing.probabilities,
                     .experts = routing.experts,
                     .bounds = batch.sequence_bounds(),
                     .sums = sequence_sums});
  device.add_column_sums({.x = sequence_sums, .sums = mesh.ep().own_part(rank_sums)});
  mesh.ep().all_gather(rank_sums).wait();
  if (forward.trains()) mesh.cp().all_reduce(sequence_sums).wait();
  const std::vector<float> host = on_host<float>(device, report);

  for (int64_t at = parts.rank_sums.begin; at < parts.rank_sums.end; at += width)
    routing.counts.insert(routing.counts.end(), host.begin() + at, host.begin() + at + spec_.count);
  sort_assignments(device, std::span(host).subspan(parts.choices.begin), spec_, routing);
  routing.slopes = aux_loss_.forward(forward, host.data(), mode);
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
