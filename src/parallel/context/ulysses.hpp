// DeepSpeed-Ulysses (Jacobs et al., 2023). The ranks of a group trade their tokens of all heads for all the
// group's tokens of some heads, attend, and trade back. Nothing is kept for the backward pass, which trades
// again.
#pragma once

#include <memory>

#include "parallel/context/token_layout.hpp"
#include "parallel/tensor/parallel_context.hpp"

namespace weft::parallel {

class UlyssesAttention final : public AttentionBackend {
 public:
  // `inner` attends for the group's place in the ring.
  UlyssesAttention(const ParallelContext& context, const TokenLayout& layout,
                   std::unique_ptr<AttentionBackend> inner)
      : context_(context), layout_(layout), inner_(std::move(inner)) {}

  void forward(int layer, const Attention& call, int64_t sliding_window) override;
  void backward(const AttentionBackward& call, int64_t sliding_window) override;

 private:
  const ParallelContext& context_;
  const TokenLayout& layout_;
  std::unique_ptr<AttentionBackend> inner_;
};

}  // namespace weft::parallel
