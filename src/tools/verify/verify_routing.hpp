// Recording a step's choice of experts on one rank, and replaying it on a layout. Two nearly equal
// probabilities may come out in either order, and a single flip would change gradients by more than rounding.
#pragma once

#include <optional>
#include <vector>

#include "job/job.hpp"
#include "model/config.hpp"
#include "model/forward_context.hpp"

namespace weft::tools {

// Where the layout, left to itself, would have chosen other experts.
struct Flips {
  int64_t tokens = 0;
  // The gap between the logits of the disputed experts, over the token's range of logits if that exceeds 1.
  double margin = 0;
  std::vector<double> layer_margins;

  std::optional<int> first_layer_beyond(double limit) const;
};

class RoutingTape {
 public:
  RoutingTape(const model::DecoderConfig& config, int64_t sequences, int64_t seq_len);

  // Both refer to this tape, and may see a token any number of times.
  model::RoutingReview recorder();
  model::RoutingReview replayer();
  // Collective. Gives all ranks what rank 0 has recorded, and forgets the flips so far.
  void share(job::Job& job);
  // Collective. Of the ranks that route the same tokens, only one `counts`.
  Flips flips(job::Job& job, bool counts) const;
  // In a step of so many tokens, over all layers.
  int64_t routed_tokens(int64_t tokens) const {
    return std::ssize(flipped_) / (sequences_ * seq_len_) * tokens;
  }

 private:
  int64_t slot(int layer, int32_t sample, int32_t offset) const;

  int64_t sequences_, seq_len_;
  model::MoESpec experts_;
  std::vector<int64_t> expert_layers_before_;
  std::vector<int32_t> choices_;  // [layers with experts, sequences, seq_len, chosen]
  std::vector<bool> flipped_;     // [layers with experts, sequences, seq_len]
  std::vector<double> layer_margins_;
};

}  // namespace weft::tools
