#include "model/moe/shared_expert.hpp"

#include "base/assert.hpp"

namespace weft::model {
namespace {

struct SharedExpertRecord final : parallel::Saved {
  std::unique_ptr<parallel::Saved> routed, mlp;
  NormLayer::Record before, after, after_routed;
  Tensor ungated, gate;
};

}  // namespace

MoEWithSharedExpert::MoEWithSharedExpert(const BlockPlace& place, const MoESpec& spec)
    : device_(place.context.device),
      spec_(spec.shared.value()),
      routed_(place, spec),
      mlp_(place, spec_.mlp),
      before_(place.norm(spec_.before)),
      after_(place.norm(spec_.after)),
      after_routed_(place.norm(spec_.after_routed)) {
  WEFT_ASSERT(!spec_.mlp.bias);
  if (spec_.gate.empty()) return;
  gate_.emplace(place.context, place.unit,
                LinearSpec{.projections = {{place.name_of(spec_.gate), 1}},
                           .in_features = place.config.hidden_size,
                           .init_std = place.config.init_std,
                           .role = parallel::Role::router});
}

Sublayer::Output MoEWithSharedExpert::forward(ForwardContext& forward, const Input& input) const {
  auto record = std::make_unique<SharedExpertRecord>();
  Output dense = mlp_.forward(forward, {.x = before_ ? before_->forward(input.x, record->before) : input.x,
                                        .mode = input.mode,
                                        .needs_output = input.needs_output || gate_ || after_});
  record->mlp = std::move(dense.saved);
  Tensor y = dense.sum.y;
  if (gate_) {
    record->gate = gate_->forward(input.x, input.x.rows);
    record->ungated = std::exchange(y, device_.allocate_like(y));
    device_.gate({.x = record->ungated, .gate = record->gate, .y = y});
  }
  if (after_) y = after_->forward(y, record->after);

  auto [sum, saved, x] = routed_.forward(forward, {.x = input.x,
                                                   .addend = after_routed_ ? Tensor{} : y,
                                                   .mode = input.mode,
                                                   .needs_output = input.needs_output || after_routed_});
  record->routed = std::move(saved);
  if (after_routed_) sum = {after_routed_->forward(sum.y, record->after_routed)};
  if (input.needs_output && !sum.has_epilogue)
    device_.bias_dropout_add({.x = sum.y, .y = sum.y, .addend = y});
  return {{sum.y}, std::move(record), input.x};
}

Tensor MoEWithSharedExpert::backward(ForwardContext& forward, const GemmOperand& x,
                                     std::unique_ptr<parallel::Saved> saved, Tensor dy,
                                     parallel::WgradQueue& queue) const {
  auto& record = static_cast<SharedExpertRecord&>(*saved);
  const auto through = [&](const std::optional<NormLayer>& norm, const NormLayer::Record& kept) {
    if (!norm) return dy;
    Tensor gradient = device_.allocate_like(dy);
    norm->backward(kept, dy, gradient);
    return gradient;
  };
  Tensor dx = routed_.backward(forward, x, std::move(record.routed),
                               through(after_routed_, record.after_routed), queue);
  const auto add = [&](const Tensor& term) { device_.bias_dropout_add({.x = dx, .y = dx, .addend = term}); };

  Tensor ddense = through(after_, record.after);
  if (gate_) {
    const Tensor dgated = std::exchange(ddense, device_.allocate_like(ddense)),
                 dgate = device_.allocate_like(record.gate);
    device_.gate_backward(
        {.x = record.ungated, .gate = record.gate, .dy = dgated, .dx = ddense, .dgate = dgate});
    add(gate_->backward(x, dgate, queue));
  }
  const Tensor dinput = mlp_.backward(forward, before_ ? before_->repeat(record.before) : x,
                                      std::move(record.mlp), std::move(ddense), queue);
  before_ ? before_->backward(record.before, dinput, dx, dx) : add(dinput);
  return dx;
}

}  // namespace weft::model
