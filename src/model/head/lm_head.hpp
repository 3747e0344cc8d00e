// The decoder's last layer: the final norm, and the logits for the pass's `Objective`.
//
// The forward pass takes each slice of tokens straight through its backward pass too, and keeps only the
// input's gradient.
#pragma once

#include "model/head/objective.hpp"
#include "model/linear/weight.hpp"
#include "model/norm_layer.hpp"
#include "parallel/layer.hpp"

namespace weft::model {

class LmHead final : public parallel::Layer {
 public:
  // It is split as the token table is. With `defers_wgrad`, the last slice's wgrad goes to the queue.
  LmHead(const parallel::ParallelContext& context, const DecoderConfig& config, parallel::UnitId unit,
         ForwardContexts& micro_batches, parallel::ParameterId token_table, bool defers_wgrad);

  parallel::LayerOutput forward(int micro_batch, const Tensor& x, parallel::Mode mode) override;
  Tensor backward(int micro_batch, parallel::Saved& saved, const Tensor& dy,
                  parallel::WgradQueue& queue) override;
  bool is_block() const override { return false; }

 private:
  bool splits_vocabulary() const { return weight_.split_axis() == parallel::Axis::rows; }
  bool splits_features() const { return weight_.split_axis() == parallel::Axis::cols; }
  std::vector<Range> slices_of(Range tokens, DType type) const;
  // x: [rows, own features]
  Logits logits_of(const Tensor& x, Range rows, DType type, bool with_gradient) const;

  const parallel::ParallelContext& context_;
  ForwardContexts& micro_batches_;
  int64_t vocab_size_;
  float scale_, cap_;  // Of the logits.
  bool defers_wgrad_;
  NormLayer norm_;
  Weight weight_;
};

}  // namespace weft::model
