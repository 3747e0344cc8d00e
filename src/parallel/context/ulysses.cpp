#include "parallel/context/ulysses.hpp"

#include <utility>

namespace weft::parallel {
namespace {

// The all-to-alls of one call.
class HeadTrade {
 public:
  // One tensor in both its forms.
  struct Part {
    Tensor by_tokens;  // [own tokens, heads·width]
    Tensor by_heads;   // [the group's tokens, own heads·width], dense
    bool of_keys = false;
  };

  HeadTrade(const ParallelContext& context, const TokenLayout& layout, const AttentionInputs& in)
      : device_(context.device),
        group_(context.mesh.ulysses()),
        layout_(layout),
        in_(in),
        first_rank_(context.mesh.place().cp - group_.rank()) {}

  Part part(const Tensor& by_tokens, bool of_keys = false) const {
    Part result{.by_tokens = by_tokens, .of_keys = of_keys};
    result.by_heads = device_.allocate(by_tokens.dtype, rows_of(group_.size() - 1).end,
                                       columns_of(result, group_.rank()).cols);
    return result;
  }

  // Trades q, k and v, and the `others` with them.
  AttentionInputs inputs_by_heads(std::vector<Part> others) const {
    const Part q = part(in_.q), k = part(in_.k, true), v = part(in_.v, true);
    others.insert(others.end(), {q, k, v});
    to_heads(others);
    AttentionInputs own = in_;
    own.q = q.by_heads;
    own.k = k.by_heads;
    own.v = v.by_heads;
    const auto first = static_cast<int>(heads_of(group_.rank(), false).begin);
    own.head_offset = (in_.head_offset + first) % in_.group;
    own.first_global_head += first;
    return own;
  }

  // Where several ranks read a key/value head, or none does, its gradient is the sum of theirs.
  void to_tokens(const std::vector<Part>& parts) const {
    std::vector<Transfer> sends, receives;
    std::vector<Tensor> arrived;
    for (const Part& part : parts) {
      for (int rank = 0; rank < group_.size(); ++rank) {
        const Tensor rows = part.by_heads.slice_rows(rows_of(rank));
        arrived.push_back(rank == group_.rank() ? rows : device_.allocate_like(columns_of(part, rank)));
        if (rank == group_.rank()) continue;
        sends.push_back({rows, rank});
        receives.push_back({arrived.back(), rank});
      }
    }
    group_.exchange(sends, receives).wait();
    auto next = arrived.begin();
    for (const Part& part : parts) {
      const bool sums = part.of_keys && !keys_have_one_reader_each();
      if (sums) device_.zero(part.by_tokens);
      for (int rank = 0; rank < group_.size(); ++rank, ++next) {
        const Tensor columns = columns_of(part, rank);
        sums ? device_.bias_dropout_add({.x = *next, .y = columns, .addend = columns})
             : device_.copy(*next, columns);
      }
    }
  }

 private:
  Range rows_of(int rank) const { return layout_.rows_of(first_rank_ + rank); }

  Range heads_of(int rank, bool of_keys) const {
    const Range queries = part_of(in_.heads(), group_.size(), rank);
    if (!of_keys) return queries;
    return {(queries.begin + in_.head_offset) / in_.group,
            ceil_div(queries.end + in_.head_offset, in_.group)};
  }

  bool keys_have_one_reader_each() const {
    int64_t end = 0;
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (std::exchange(end, heads_of(rank, true).end) != heads_of(rank, true).begin) return false;
    }
    return end == in_.kv_heads();
  }

  Tensor columns_of(const Part& part, int rank) const {
    const int64_t width = part.by_tokens.cols / (part.of_keys ? in_.kv_heads() : in_.heads());
    const Range heads = heads_of(rank, part.of_keys);
    return part.by_tokens.slice_cols({heads.begin * width, heads.end * width});
  }

  void to_heads(const std::vector<Part>& parts) const {
    std::vector<Transfer> sends, receives;
    for (const Part& part : parts) {
      for (int rank = 0; rank < group_.size(); ++rank) {
        const Tensor rows = part.by_heads.slice_rows(rows_of(rank)), columns = columns_of(part, rank);
        const Tensor packed = rank == group_.rank() ? rows : device_.allocate_like(columns);
        device_.copy(columns, packed);
        if (rank == group_.rank()) continue;
        sends.push_back({packed, rank});
        receives.push_back({rows, rank});
      }
    }
    group_.exchange(sends, receives).wait();
  }

  Device& device_;
  Group& group_;
  const TokenLayout& layout_;
  const AttentionInputs& in_;
  int first_rank_;  // The group's, among the cp ranks.
};

}  // namespace

void UlyssesAttention::forward(int layer, const Attention& call, int64_t sliding_window) {
  const HeadTrade trade(context_, layout_, call.in);
  const HeadTrade::Part out = trade.part(call.out), lse = trade.part(call.lse);
  inner_->forward(layer, {trade.inputs_by_heads({}), out.by_heads, lse.by_heads}, sliding_window);
  trade.to_tokens({out, lse});
}

void UlyssesAttention::backward(const AttentionBackward& call, int64_t sliding_window) {
  const HeadTrade trade(context_, layout_, call.in);
  const HeadTrade::Part dq = trade.part(call.dq), dk = trade.part(call.dk, true),
                        dv = trade.part(call.dv, true);
  {
    const HeadTrade::Part dout = trade.part(call.dout), lse = trade.part(call.lse),
                          delta = trade.part(call.delta);
    inner_->backward({trade.inputs_by_heads({dout, lse, delta}), dout.by_heads, lse.by_heads, delta.by_heads,
                      dq.by_heads, dk.by_heads, dv.by_heads},
                     sliding_window);
  }
  trade.to_tokens({dq, dk, dv});
}

}  // namespace weft::parallel
