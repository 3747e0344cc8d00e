// The two ends of a pipeline stage in a model with side channels. Between stages those travel in one flat
// tensor with the residual stream, and so do their gradients, so the pipeline need not know of them.
#pragma once

#include "model/config.hpp"
#include "model/forward_context.hpp"

namespace weft::model {

// The place before a block.
class BlockBoundary {
 public:
  BlockBoundary(const parallel::ParallelContext& context, const DecoderConfig& config, int block);

  struct Crossing {
    SideChannel channel;
    int64_t width = 0;
  };
  // The channels that are written before it and read after it.
  const std::vector<Crossing>& crossings() const { return crossings_; }

  // For a micro-batch of so many tokens: the tensor that crosses it, and views of the stream and each channel
  // in that.
  Tensor allocate(int64_t tokens) const;
  std::vector<Tensor> parts_of(const Tensor& packed, int64_t tokens) const;

 private:
  std::vector<Box> shapes(int64_t tokens) const;

  const parallel::ParallelContext& context_;
  int64_t hidden_size_;
  std::vector<Crossing> crossings_;
};

// It has no parameters. An exit keeps the stage's channels for the backward pass.
class StageEdge final : public parallel::Layer {
 public:
  enum class Side : uint8_t { entry, exit };

  StageEdge(const parallel::ParallelContext& context, BlockBoundary boundary, Side side,
            parallel::UnitId unit, ForwardContexts& micro_batches)
      : Layer(unit),
        device_(context.device),
        boundary_(std::move(boundary)),
        side_(side),
        micro_batches_(micro_batches) {}

  parallel::LayerOutput forward(int micro_batch, const Tensor& x, parallel::Mode mode) override;
  Tensor backward(int micro_batch, parallel::Saved& saved, const Tensor& dy,
                  parallel::WgradQueue& queue) override;
  bool is_block() const override { return false; }

 private:
  Tensor pack(ForwardContext& forward, const Tensor& stream, bool of_gradients) const;
  Tensor unpack(const Tensor& packed, int64_t tokens, std::map<SideChannel, Tensor>& channels) const;

  Device& device_;
  BlockBoundary boundary_;
  Side side_;
  ForwardContexts& micro_batches_;
};

}  // namespace weft::model
