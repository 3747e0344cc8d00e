// Gemma 4's per-layer inputs: the part of the embedding that makes them, and the branch of a block that takes
// its own.
#pragma once

#include "model/sublayer.hpp"

namespace weft::model {

class LayerInputs {
 public:
  struct Record {
    Tensor x;
    NormLayer::Record norm;
  };

  LayerInputs(const parallel::ParallelContext& context, const DecoderConfig& config, parallel::UnitId unit);

  // Fills the blocks' side channels. x is the embedding's output.
  Record forward(ForwardContext& forward, const Tensor& x) const;
  // Returns this layer's term of the gradient of x.
  Tensor backward(ForwardContext& forward, const Record& record, parallel::WgradQueue& queue) const;

 private:
  Tensor slice_of(const Tensor& all, int block) const {
    return all.slice_cols(Range{0, spec_.width}.shifted(block * spec_.width));
  }
  int64_t first_id() const { return context_.store.local_shape(table_).boxes.front().rows.begin; }

  const parallel::ParallelContext& context_;
  const LayerInputsSpec& spec_;
  int64_t padding_token_;
  parallel::ParameterId table_;  // Under every plan it is split by its ids.
  Linear projection_;
  NormLayer norm_;
};

// Its matrices are small, so every tensor rank has them whole.
class LayerInputGate final : public Sublayer {
 public:
  LayerInputGate(const BlockPlace& place, const LayerInputGateSpec& spec);

  Output forward(ForwardContext& forward, const Input& input) const override;
  Tensor backward(ForwardContext& forward, const GemmOperand& x, std::unique_ptr<parallel::Saved> saved,
                  Tensor dy, parallel::WgradQueue& queue) const override;

 private:
  Device& device_;
  SideChannel channel_;
  Activation activation_;
  Linear gate_, down_;
};

}  // namespace weft::model
