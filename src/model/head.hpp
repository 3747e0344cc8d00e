// The decoder's last layer: the final norm, the logits and the loss.
//
// The logits exist for only a slice of tokens at a time. The loss's scale is known beforehand, so the forward
// pass takes each slice straight through its backward pass too, and keeps only the input's gradient.
#pragma once

#include "model/norm_layer.hpp"

namespace weft::model {

class Head final : public parallel::Layer {
 public:
  Head(Context& context, parallel::UnitId unit, parallel::ParameterId token_table);

  parallel::LayerOutput forward(int micro_batch, const Tensor& x, parallel::Mode mode) override;
  Tensor backward(int micro_batch, parallel::Saved& saved, const Tensor& dy,
                  parallel::WgradQueue& queue) override;
  bool is_block() const override { return false; }

 private:
  bool splits_vocabulary() const { return context_.options.plan.token_table == parallel::Axis::rows; }
  bool splits_features() const { return context_.options.plan.token_table == parallel::Axis::cols; }
  // This rank's ids and features of the weight.
  Box own_box() const { return context_.store.local_shape(weight_).sections.front().global; }
  // x: [tokens, own features]; returns fp32 [tokens, own ids].
  Tensor logits_of(const Tensor& x) const;
  // What every rank knows of its share of each row's softmax, or nothing if the rows are whole.
  Tensor shared_stats(const Tensor& logits, const Tensor& targets) const;
  // Adds the slice's loss. If it trains, it returns the gradient of the logits.
  Tensor score(const Tensor& x, const Tensor& targets, const Tensor& loss, bool trains) const;
  void add_weight_gradient(const Tensor& x, const Tensor& dlogits) const;

  Context& context_;
  NormLayer norm_;
  parallel::ParameterId weight_;
};

}  // namespace weft::model
