#include "model/block.hpp"

#include <utility>

#include "model/mlp.hpp"
#include "model/moe/moe.hpp"

namespace weft::model {
namespace {

struct BlockRecord final : parallel::Saved {
  NormLayer::Record attention_norm, mlp_norm;
  Tensor attention_input, mlp_input;  // The norms' outputs; absent with selective recomputation.
  SelfAttention::Record attention;
  std::unique_ptr<parallel::Saved> mlp;
};

std::unique_ptr<FeedForward> make_feed_forward(Context& context, parallel::UnitId unit, int layer,
                                               const std::string& prefix) {
  if (context.config.blocks[layer].has_experts) return std::make_unique<MoE>(context, unit, layer, prefix);
  return std::make_unique<Mlp>(context, unit, layer, prefix);
}

}  // namespace

Block::Block(Context& context, parallel::UnitId unit, int layer)
    : parallel::Layer(unit),
      context_(context),
      prefix_(context.config.names.blocks + "." + std::to_string(layer) + "."),
      attention_(context, unit, layer, prefix_),
      mlp_(make_feed_forward(context, unit, layer, prefix_)),
      attention_norm_(context, unit, prefix_ + context.config.names.attention_norm,
                      context.config.hidden_size, context.between_layers()),
      mlp_norm_(context, unit, prefix_ + context.config.names.mlp_norm, context.config.hidden_size,
                context.between_layers()) {}

parallel::LayerOutput Block::forward(int micro_batch, const Tensor& x, parallel::Mode mode) {
  auto record = std::make_unique<BlockRecord>();
  Tensor normed = attention_norm_.forward(x, record->attention_norm);
  record->attention_input = context_.kept_unless_cheap(normed);
  const BiasDropoutAdd middle = attention_.forward(micro_batch, normed, x, mode, record->attention);

  normed = mlp_norm_.forward_after(middle, record->mlp_norm);
  record->mlp_input = context_.kept_unless_cheap(normed);
  parallel::LayerOutput output = mlp_->forward(micro_batch, normed, middle.y, mode);
  record->mlp = std::move(output.saved);
  return {std::move(output.y), std::move(record)};
}

Tensor Block::backward(int micro_batch, parallel::Saved& saved, const Tensor& dy,
                       parallel::WgradQueue& queue) {
  auto& record = static_cast<BlockRecord&>(saved);
  if (!record.mlp_input) record.mlp_input = mlp_norm_.repeat(record.mlp_norm);
  const Tensor dmiddle =
      mlp_->backward(micro_batch, std::exchange(record.mlp_input, {}), *record.mlp, dy, queue);
  record.mlp.reset();
  mlp_norm_.backward(std::exchange(record.mlp_norm, {}), dmiddle, dy);

  if (!record.attention_input) record.attention_input = attention_norm_.repeat(record.attention_norm);
  Tensor dx =
      attention_.backward(micro_batch, record.attention_input, std::move(record.attention), dmiddle, queue);
  attention_norm_.backward(record.attention_norm, dx, dmiddle);
  return dx;
}

}  // namespace weft::model
