// The LoRA adapters of one linear layer's projections, on this rank's shard. They never communicate: one
// factor is split as the weight is, and the other is whole, with a gradient that the store sums over the
// tensor ranks.
#pragma once

#include <optional>

#include "model/linear/weight.hpp"
#include "model/tuning.hpp"
#include "parallel/layer.hpp"

namespace weft::model {

class ForwardContext;

class Lora {
 public:
  // Of an input's rows. The projections of one input share it.
  struct Mask {
    Dropout dropout;
    Tensor places;

    Mask of_rows(Range rows) const { return {dropout, places ? places.slice_rows(rows) : places}; }
  };

  // `bases` are the projections' matrices, whose outputs lie side by side. Nothing if none of them is
  // adapted.
  static std::optional<Lora> declare(const parallel::ParallelContext& context, parallel::UnitId unit,
                                     const LoraSpec& spec, const std::vector<parallel::ParameterId>& bases);

  // For all of the micro-batch's tokens. Without a context there is no dropout.
  Mask mask_in(ForwardContext* forward) const;
  // y = s·dropout(x)·Aᵀ·Bᵀ + addend, which is optional. x: T [tokens, in]; y: T [tokens, out].
  void fprop(const Tensor& x, const Tensor& y, const Tensor& addend, const Mask& mask) const;
  // Overwrites dx.
  void dgrad(const Tensor& dy, const Tensor& dx, const Mask& mask) const;
  // What it queues reads no weights, since ZeRO 3 may have dropped them by then.
  void queue_wgrad(parallel::WgradQueue& queue, const Tensor& x, const Tensor& dy, const Mask& mask) const;

 private:
  struct Projection {
    Range outputs, ranks;  // Its columns of y, and of x·Aᵀ.
    std::optional<Weight> b;
  };

  Lora(const parallel::ParallelContext& context, const LoraSpec& spec,
       std::vector<parallel::ParameterId> a_ids, std::vector<Projection> projections);
  void drop(const Tensor& x, const Tensor& y, const Mask& mask) const;
  Tensor dropped(const Tensor& x, const Mask& mask) const;
  // s·x·Aᵀ and s·dy·B, both [tokens, the projections' ranks]. They cost too little to be kept.
  Tensor through_a(const Tensor& x) const;
  Tensor through_b(const Tensor& dy) const;

  const parallel::ParallelContext& context_;
  float scale_, dropout_rate_;
  std::string name_;
  Weight a_;
  std::vector<Projection> projections_;
};

}  // namespace weft::model
