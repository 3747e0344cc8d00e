// A dropless MoE. Only the first round of the dispatch keeps its activations; the
// backward pass computes any further ones again, so that memory stays bounded under any routing.
#pragma once

#include "model/moe/grouped_experts.hpp"
#include "model/moe/router.hpp"
#include "parallel/expert/token_dispatcher.hpp"

namespace weft::model {

class MoE final : public Sublayer {
 public:
  MoE(const BlockPlace& place, const MoESpec& spec)
      : context_(place.context), router_(place, spec), experts_(place, spec) {}

  Output forward(ForwardContext& forward, const Input& input) const override;
  Tensor backward(ForwardContext& forward, const Tensor& x, std::unique_ptr<parallel::Saved> saved, Tensor dy,
                  parallel::WgradQueue& queue) const override;

 private:
  // x: [tokens, hidden]; returns [tokens·k, hidden], sorted by expert.
  Tensor sorted_rows(const Tensor& x, const Routing& routing) const;
  GroupedExperts::Pool fill_pool(const parallel::TokenDispatcher& dispatcher, int round,
                                 const Tensor& sorted) const;

  const parallel::ParallelContext& context_;
  Router router_;
  GroupedExperts experts_;
};

}  // namespace weft::model
