// Trades a cp rank's tokens of all heads for all tokens of its share of the heads, in the order of their
// text. That serves a layer whose state runs through the tokens. The ranks need not divide the heads.
#pragma once

#include <vector>

#include "parallel/context/token_layout.hpp"
#include "parallel/tensor/parallel_context.hpp"

namespace weft::parallel {

// With one cp rank it moves nothing. Each of the `parts` is T [own tokens, heads·its own width].
class HeadExchange {
 public:
  // Views of one matrix, side by side: each part as [all tokens, own heads·its width].
  struct ByHeads {
    std::vector<Tensor> parts;
    Tensor all{};
  };

  HeadExchange(const ParallelContext& context, TokenLayout& layout, int64_t heads)
      : context_(context), group_(context.mesh.cp()), layout_(layout), heads_(heads) {}

  // Of something that has `size` elements for all the heads, those of this rank's.
  Range own(int64_t size) const { return share_of(group_.rank(), size); }

  ByHeads to_heads(const std::vector<Tensor>& parts) const;
  // Where to compute what `to_tokens` will bring to the parts.
  ByHeads room_for(const std::vector<Tensor>& parts) const;
  void to_tokens(const ByHeads& from, const std::vector<Tensor>& parts) const;

 private:
  Range share_of(int rank, int64_t size) const;
  ByHeads allocate(const std::vector<Tensor>& parts, int rank, int64_t tokens) const;
  // by_rank: all tokens of the own heads, rank after rank.
  void exchange(const std::vector<Tensor>& parts, const Tensor& by_rank, bool is_to_heads) const;

  const ParallelContext& context_;
  Group& group_;
  TokenLayout& layout_;
  int64_t heads_;
};

}  // namespace weft::parallel
