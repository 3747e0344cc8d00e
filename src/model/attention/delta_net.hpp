// A gated delta net, which takes attention's place in a block. Tensor ranks share out its key heads, each
// with its value heads. Around the convolution and the recurrence, cp ranks trade their tokens for some of
// those.
#pragma once

#include "model/sublayer.hpp"
#include "parallel/context/head_exchange.hpp"

namespace weft::model {

class DeltaNet final : public Sublayer {
 public:
  DeltaNet(const BlockPlace& place, const DeltaNetSpec& spec);

  Output forward(ForwardContext& forward, const Input& input) const override;
  Tensor backward(ForwardContext& forward, const GemmOperand& x, std::unique_ptr<parallel::Saved> saved,
                  Tensor dy, parallel::WgradQueue& queue) const override;

 private:
  struct Record;
  struct Mixed;

  parallel::HeadExchange exchange_for(ForwardContext& forward) const {
    return {context_, forward.batch.layout(), key_heads_};
  }
  // Of the joined projection: q, k, v, b and a, which the recurrence takes, and the output's gate z.
  std::vector<Tensor> recurrent_parts(const Tensor& projected) const;
  Tensor gate_part(const Tensor& projected) const;
  // Among the convolution's, those that this rank computes of q, k or v.
  Range own_channels(const parallel::HeadExchange& exchange, int part) const;
  Tensor convolve(ForwardContext& forward, int part, const Tensor& x, const Tensor& weight,
                  const Tensor& positions) const;
  // From the recurrent parts to the delta rule's inputs. It is cheap, so the backward pass does it again.
  Mixed mix(ForwardContext& forward, const std::vector<Tensor>& parts) const;

  const parallel::ParallelContext& context_;
  const DeltaNetSpec& spec_;
  int layer_;
  int64_t key_heads_, value_heads_;  // Of this tensor rank.
  Linear in_, out_;
  parallel::ParameterId conv_, a_log_, dt_bias_;
  std::array<NormLayer, 2> unit_norms_;  // Of q and of k.
  NormLayer out_norm_;
};

}  // namespace weft::model
