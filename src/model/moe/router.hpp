// Chooses each token's experts, and sorts the assignments by expert.
#pragma once

#include "model/moe/aux_loss.hpp"

namespace weft::model {

// A token's k assignments are rows, sorted by expert.
struct Routing {
  Tensor probabilities, experts, weights;  // As in `Route`.
  Tensor slots;                            // i32 [tokens, k]: each assignment's row.
  Tensor tokens;                           // i32 [tokens·k, 1]: each row's token.
  Tensor slopes;                           // Of the aux loss; absent where it has no gradient.
  std::vector<int64_t> counts;             // [expert ranks, experts]
};

// All that the host needs of a routing lies in one buffer of 4-byte words, for one download. These are its
// parts.
struct RoutingReport {
  Range sequence_sums;  // fp32 [sequences, 2·experts], as `RouteSums` gives them
  Range rank_sums;      // fp32 [expert ranks, 2·experts]: the same over each rank's sequences
  Range choices;        // i32 [tokens, k]

  RoutingReport(int64_t sequences, int64_t expert_ranks, int64_t experts, int64_t assignments)
      : sequence_sums{0, 2 * sequences * experts},
        rank_sums(Range{0, 2 * expert_ranks * experts}.shifted(sequence_sums.end)),
        choices(Range{0, assignments}.shifted(rank_sums.end)) {}
};

class Router {
 public:
  Router(const BlockPlace& place, const MoESpec& spec);

  // x: [tokens, hidden]. The host waits here for the device.
  Routing forward(ForwardContext& forward, const Tensor& x, parallel::Mode mode) const;
  // Adds the gradient of x to dx. Like dweights, it is only this tensor rank's term.
  void backward(ForwardContext& forward, const Tensor& x, const Routing& routing, const Tensor& dweights,
                const Tensor& dx, parallel::WgradQueue& queue) const;

 private:
  void choose(ForwardContext& forward, const Tensor& x, Routing& routing) const;

  const parallel::ParallelContext& context_;
  const MoESpec& spec_;
  int layer_;
  Weight weight_;
  AuxLoss aux_loss_;
};

}  // namespace weft::model
