#include "model/linear/lora.hpp"

#include "model/forward_context.hpp"

namespace weft::model {

std::optional<Lora> Lora::declare(const parallel::ParallelContext& context, parallel::UnitId unit,
                                  const LoraSpec& spec, const std::vector<parallel::ParameterId>& bases) {
  using parallel::Axis;
  parallel::ParameterStore& store = context.store;
  std::vector<parallel::ParameterId> a_ids;
  std::vector<Projection> projections;
  Range outputs, ranks;
  for (const parallel::ParameterId id : bases) {
    const parallel::ParameterSpec base = store.spec(id);
    const std::string module = base.name.substr(0, base.name.rfind('.'));
    outputs = Range{0, store.entry(id).outputs()}.shifted(outputs.end);
    ranks = Range{0, spec.adapts(module) ? spec.rank : 0}.shifted(ranks.end);
    Projection& projection = projections.emplace_back(Projection{outputs, ranks});
    if (ranks.empty()) continue;

    const int64_t in = base.shape[base.input_major ? 0 : 1], out = base.shape[base.input_major ? 1 : 0];
    const Axis by_output = base.input_major ? Axis::cols : Axis::rows;
    // A factor follows the weight along the axis that they share.
    const auto placement = [&](Axis shared) {
      parallel::Placement split = base.placement;
      if (split.axis == Axis::none) return split;
      if ((split.axis == by_output) != (shared == Axis::rows))
        return parallel::Placement{.partial_gradient = true};
      split.axis = shared;
      return split;
    };
    // The variance of PEFT's uniform draw.
    a_ids.push_back(
        store.declare(unit, {.name = module + std::string(kLoraA),
                             .shape = {spec.rank, in},
                             .role = parallel::Role::adapter,
                             .initializer = {.init_std = 1 / std::sqrt(3 * static_cast<float>(in))},
                             .placement = placement(Axis::cols)}));
    projection.b.emplace(context, std::vector{store.declare(unit, {.name = module + std::string(kLoraB),
                                                                   .shape = {out, spec.rank},
                                                                   .role = parallel::Role::adapter,
                                                                   .placement = placement(Axis::rows)})});
  }
  if (a_ids.empty()) return {};
  return Lora(context, spec, std::move(a_ids), std::move(projections));
}

Lora::Lora(const parallel::ParallelContext& context, const LoraSpec& spec,
           std::vector<parallel::ParameterId> a_ids, std::vector<Projection> projections)
    : context_(context),
      scale_(spec.scale()),
      dropout_rate_(static_cast<float>(spec.dropout)),
      name_(context.store.spec(a_ids.front()).name),
      a_(context, std::move(a_ids)),
      projections_(std::move(projections)) {}

Lora::Mask Lora::mask_in(ForwardContext* forward) const {
  if (forward == nullptr || !forward->trains() || dropout_rate_ == 0) return {};
  return {{dropout_rate_, subkey(forward->pass.dropout_key, name_)}, forward->batch.places()};
}

void Lora::drop(const Tensor& x, const Tensor& y, const Mask& mask) const {
  context_.device.bias_dropout_add({.x = x,
                                    .y = y,
                                    .dropout = mask.dropout,
                                    .places = mask.places,
                                    .first_col = static_cast<int>(a_.own_box().cols.begin)});
}

Tensor Lora::dropped(const Tensor& x, const Mask& mask) const {
  if (mask.dropout.rate == 0) return x;
  Tensor y = context_.device.allocate_like(x);
  drop(x, y, mask);
  return y;
}

Tensor Lora::through_a(const Tensor& x) const {
  Tensor low = context_.activation(x.rows, projections_.back().ranks.end);
  a_.fprop(x, low);
  context_.device.scale_add({.x = low, .y = low, .x_scale = scale_});
  return low;
}

Tensor Lora::through_b(const Tensor& dy) const {
  Tensor low = context_.activation(dy.rows, projections_.back().ranks.end);
  for (const auto& [outputs, ranks, b] : projections_) {
    if (b) b->dgrad(dy.slice_cols(outputs), low.slice_cols(ranks));
  }
  context_.device.scale_add({.x = low, .y = low, .x_scale = scale_});
  return low;
}

void Lora::fprop(const Tensor& x, const Tensor& y, const Tensor& addend, const Mask& mask) const {
  const Tensor low = through_a(dropped(x, mask));
  for (const auto& [outputs, ranks, b] : projections_) {
    const Tensor own = y.slice_cols(outputs), own_addend = addend ? addend.slice_cols(outputs) : Tensor{};
    if (b) {
      b->fprop(low.slice_cols(ranks), own, {.addend = own_addend});
    } else {
      addend ? context_.device.copy(own_addend, own) : context_.device.zero(own);
    }
  }
}

void Lora::dgrad(const Tensor& dy, const Tensor& dx, const Mask& mask) const {
  a_.dgrad(through_b(dy), dx);
  if (mask.dropout.rate > 0) drop(dx, dx, mask);
}

void Lora::queue_wgrad(parallel::WgradQueue& queue, const Tensor& x, const Tensor& dy,
                       const Mask& mask) const {
  const Tensor input = dropped(x, mask);
  queue.add([this, input, dy, low = through_a(input), dlow = through_b(dy)] {
    for (const auto& [outputs, ranks, b] : projections_) {
      if (b) b->wgrad(low.slice_cols(ranks), dy.slice_cols(outputs));
    }
    a_.wgrad(input, dlow);
  });
}

}  // namespace weft::model
