// A dropless MoE. Only the first round of the dispatch keeps its activations; the
// backward pass computes any further ones again, so that memory stays bounded under any routing.
#pragma once

#include "model/moe/grouped_experts.hpp"
#include "model/moe/router.hpp"

namespace weft::model {

class MoE final : public Sublayer {
 public:
  MoE(const BlockPlace& place, const MoESpec& spec)
      : context_(place.context),
        layer_(place.layer),
        router_(place, spec),
        experts_(place, spec),
        norm_(place.norm(spec.before_experts, place.config.hidden_size,
                         {.partial_gradient = context_.mesh.tp().size() > 1})) {}

  Output forward(ForwardContext& forward, const Input& input) const override;
  Tensor backward(ForwardContext& forward, const GemmOperand& x, std::unique_ptr<parallel::Saved> saved,
                  Tensor dy, parallel::WgradQueue& queue) const override;

 private:
  // x: [tokens, hidden]; returns [tokens·k, hidden], sorted by expert.
  Tensor sorted_rows(const Tensor& x, const Routing& routing) const;
  // One round through the experts. Their outputs go back to `outputs`, if that is given.
  GroupedExperts::Pool run_round(const parallel::TokenDispatcher& dispatcher, int round, const Tensor& sorted,
                                 const Tensor& outputs, bool keeps) const;

  const parallel::ParallelContext& context_;
  int layer_;
  Router router_;
  GroupedExperts experts_;
  std::optional<NormLayer> norm_;  // Of the experts' input. The backward pass runs it again.
};

}  // namespace weft::model
