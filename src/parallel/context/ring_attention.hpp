// Attention over a sequence that is split among the ranks of a ring (Liu et al., "Ring Attention", 2023),
// with LoongTrain's double ring (Gu et al., 2024). Queries stay put, and blocks of keys and values go round.
#pragma once

#include "parallel/context/token_layout.hpp"
#include "parallel/tensor/parallel_context.hpp"

namespace weft::parallel {

class RingAttention final : public AttentionBackend {
 public:
  RingAttention(const ParallelContext& context, TokenLayout& layout) : context_(context), layout_(layout) {}

  void forward(int layer, const Attention& call, int64_t sliding_window) override;
  void backward(const AttentionBackward& call, int64_t sliding_window) override;

 private:
  // Calls `visit(hop, source, block)` for each rank's keys and values, [its tokens, keys | values], this
  // rank's own first. The next block travels meanwhile.
  void go_round(const AttentionInputs& own, const std::function<void(int, int, const Tensor&)>& visit);

  const ParallelContext& context_;
  TokenLayout& layout_;
};

// A ring or `LocalAttention`, inside `UlyssesAttention` if the mesh has that.
std::unique_ptr<AttentionBackend> make_attention(const ParallelContext& context, TokenLayout& layout);

}  // namespace weft::parallel
