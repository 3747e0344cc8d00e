#include "model/block.hpp"

#include <utility>

#include "model/attention/delta_net.hpp"
#include "model/attention/latent_attention.hpp"
#include "model/attention/self_attention.hpp"
#include "model/layer_inputs.hpp"
#include "model/mlp.hpp"
#include "model/moe/shared_expert.hpp"

namespace weft::model {
namespace {

struct BranchRecord {
  NormLayer::Record before, after;
  GemmOperand input;  // The body's. Absent if selective recomputation makes it again.
  std::unique_ptr<parallel::Saved> body;
};

struct BlockRecord final : parallel::Saved {
  std::array<BranchRecord, 3> branches;
};

std::unique_ptr<Sublayer> make_attention(const BlockPlace& place, const BlockSpec& spec) {
  if (spec.delta_net) return std::make_unique<DeltaNet>(place, *spec.delta_net);
  if (spec.attention.latent) return std::make_unique<LatentAttention>(place, spec.attention);
  return std::make_unique<SelfAttention>(place, spec.attention);
}

std::unique_ptr<Sublayer> make_mlp(const BlockPlace& place, const BlockSpec& spec) {
  if (spec.moe() != nullptr && spec.moe()->shared)
    return std::make_unique<MoEWithSharedExpert>(place, *spec.moe());
  if (spec.moe() != nullptr) return std::make_unique<MoE>(place, *spec.moe());
  return std::make_unique<Mlp>(place, spec.one_mlp());
}

// With no x if there is nothing to do.
BiasDropoutAdd pending_sum(BiasDropoutAdd sum) {
  if (sum.bias || sum.addend || sum.dropout.rate > 0) sum.x = sum.y;
  return sum;
}

}  // namespace

Block::Block(const BlockPlace& place, ForwardContexts& micro_batches)
    : Layer(place.unit), context_(place.context), micro_batches_(micro_batches), layer_(place.layer) {
  const BlockSpec& spec = place.config.blocks[layer_];
  dropout_rate_ = spec.residual_dropout;
  branch_scale_ = spec.branch_scale;
  std::unique_ptr<Sublayer> attention = make_attention(place, spec), mlp = make_mlp(place, spec);
  branches_.push_back({std::move(attention), DropoutSite::attention_out, place.norm(spec.before_attention),
                       place.norm(spec.after_attention)});
  branches_.push_back(
      {std::move(mlp), DropoutSite::mlp_out, place.norm(spec.before_mlp), place.norm(spec.after_mlp)});
  if (spec.layer_input)
    branches_.push_back({std::make_unique<LayerInputGate>(place, *spec.layer_input),
                         DropoutSite::mlp_out,
                         {},
                         place.norm(spec.layer_input->norm)});
  if (spec.output_scale.empty()) return;
  output_scale_ = context_.store.declare(unit(), {.name = place.name_of(spec.output_scale),
                                                  .shape = {1},
                                                  .role = parallel::Role::buffer,
                                                  .initializer = {.constant = 1}});
}

// The sum with the residual is fused into the body's last kernel if it can be, and otherwise into the next
// norm.
parallel::LayerOutput Block::forward(int micro_batch, const Tensor& x, parallel::Mode mode) {
  ForwardContext& forward = micro_batches_[micro_batch];
  auto saved = std::make_unique<BlockRecord>();
  BiasDropoutAdd stream{.y = x};
  for (size_t i = 0; i < branches_.size(); ++i) {
    const Branch& branch = branches_.at(i);
    BranchRecord& record = saved->branches.at(i);
    if (!branch.before && stream.x) context_.device.bias_dropout_add(stream);
    const Tensor input = branch.before ? branch.before->forward_after(stream, record.before) : stream.y;
    const Tensor residual = std::exchange(stream, {}).y;

    const Dropout dropout = forward.dropout(dropout_rate_, branch.dropout_site, layer_);
    const bool ends_replay = mode == parallel::Mode::replay && i + 1 == branches_.size();
    const bool offers_residual = dropout.rate == 0 && !branch.after && branch_scale_ == 1;
    auto [sum, body, operand] =
        branch.body->forward(forward, {.x = input,
                                       .addend = offers_residual ? residual : Tensor{},
                                       .mode = mode,
                                       .needs_output = !ends_replay || branch.after});
    record.body = std::move(body);
    record.input = branch.before ? forward.kept_unless_cheap(operand) : operand.for_wgrad();
    if (branch.after)
      sum = {branch.after->forward_after(pending_sum({.y = sum.y, .bias = sum.bias}), record.after)};
    if (ends_replay) break;
    if (branch_scale_ != 1) {
      if (sum.bias)
        context_.device.bias_dropout_add({.x = sum.y, .y = sum.y, .bias = std::exchange(sum.bias, {})});
      context_.device.scale_add({.x = sum.y, .y = sum.y, .x_scale = branch_scale_});
    }
    stream = pending_sum({.y = sum.y,
                          .bias = sum.bias,
                          .addend = offers_residual && sum.has_epilogue ? Tensor{} : residual,
                          .dropout = dropout,
                          .places = forward.places_for(dropout)});
  }
  if (stream.x) context_.device.bias_dropout_add(stream);
  if (output_scale_ && stream.y)
    context_.device.scale_add(
        {.x = stream.y, .y = stream.y, .factor = context_.store.weights().of(*output_scale_)});
  return {stream.y, std::move(saved)};
}

Tensor Block::backward(int micro_batch, parallel::Saved& saved, const Tensor& dy,
                       parallel::WgradQueue& queue) {
  ForwardContext& forward = micro_batches_[micro_batch];
  Tensor dstream = dy;
  if (output_scale_) {
    dstream = context_.device.allocate_like(dy);
    context_.device.scale_add({.x = dy, .y = dstream, .factor = context_.store.weights().of(*output_scale_)});
  }
  for (size_t i = branches_.size(); i-- > 0;) {
    const Branch& branch = branches_.at(i);
    BranchRecord record = std::move(static_cast<BlockRecord&>(saved).branches.at(i));
    if (!record.input) record.input = branch.before->repeat(record.before);
    Tensor dout = forward.dropped(forward.dropout(dropout_rate_, branch.dropout_site, layer_),
                                  forward.scaled(branch_scale_, dstream));
    if (branch.after) {
      const Tensor dnormed = std::exchange(dout, context_.device.allocate_like(dout));
      branch.after->backward(record.after, dnormed, dout);
    }
    const Tensor dx = branch.body->backward(forward, std::exchange(record.input, {}), std::move(record.body),
                                            std::move(dout), queue);
    if (branch.before) {
      branch.before->backward(record.before, dx, dx, dstream);
    } else {
      context_.device.bias_dropout_add({.x = dx, .y = dx, .addend = dstream});
    }
    dstream = dx;
  }
  return dstream;
}

}  // namespace weft::model
