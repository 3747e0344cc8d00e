// Attention over a sequence that is split among the ranks of a ring (Liu et al., "Ring Attention", 2023),
// with LoongTrain's double ring (Gu et al., 2024). Queries stay put, and blocks of keys and values go round.
#pragma once

#include <map>

#include "parallel/context/zigzag.hpp"
#include "parallel/tensor/parallel_context.hpp"

namespace weft::parallel {

// For one micro-batch. A ring of one rank is plain attention.
class RingAttention {
 public:
  RingAttention(const ParallelContext& context, std::vector<Document> documents);

  const Zigzag& zigzag() const { return zigzag_; }
  // i32 [own tokens, 2]: sample and offset in the sequence.
  const Tensor& places() { return places_of(context_->mesh.place().cp); }

  // The calls are a Device's, on this rank's tokens, without `visible`, the places, `merge` or `accumulate`.
  // `sliding_window` is the sliding window, or 0.
  void forward(const Attention& call, int64_t sliding_window);
  void backward(const AttentionBackward& call, int64_t sliding_window);

 private:
  // Calls `visit(hop, source, block)` for each rank's keys and values, [its tokens, keys | values], this
  // rank's own first. The next block travels meanwhile.
  void go_round(const AttentionInputs& own, const std::function<void(int, int, const Tensor&)>& visit);
  // The inputs against one rank's keys. `visible` is absent if no query sees any of them.
  AttentionInputs against(AttentionInputs in, int source, int64_t sliding_window);
  const Tensor& places_of(int source);

  const ParallelContext* context_;
  Zigzag zigzag_;
  std::map<int, Tensor> places_;
  std::map<std::pair<int, int64_t>, Tensor> visible_;
};

}  // namespace weft::parallel
