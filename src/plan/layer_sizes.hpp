// Closed forms for the sizes of a rank's layers, by which the search can time thousands of layouts.
#pragma once

#include "options/resolve_layout.hpp"

namespace weft::plan {

// The features that one tensor rank computes.
struct LayerWidths {
  LayerWidths(const model::DecoderConfig& model, const engine::Layout& layout);

  double queries, keys_and_values;
  double mlp, expert;  // After the activation.
  double ups;          // The projections before it: 2 with a gate, and otherwise 1.
};

struct ParameterCount {
  double dense = 0;
  double experts = 0;
  double largest_table = 0;  // A part of `dense`.
};

// For each pipeline rank. Norms and biases are left out.
std::vector<ParameterCount> count_parameters(const model::DecoderConfig& model, const engine::Layout& layout);

// The replicas among which an expert's state is cut.
int expert_shard_size(const parallel::MeshShape& mesh);

}  // namespace weft::plan
