#include "model/stage_layers.hpp"

#include <algorithm>

namespace weft {
namespace {

// Multiply-adds for one token in the forward pass of the average block.
double block_cost(const DecoderConfig& config, int64_t seq_len) {
  const double queries = static_cast<double>(config.heads) * config.head_dim;
  const double keys = static_cast<double>(config.kv_heads) * config.head_dim;
  double total = 0;
  for (const BlockConfig& block : config.blocks) {
    const auto seen =
        static_cast<double>(block.window > 0 ? std::min(block.window, seq_len / 2) : seq_len / 2);
    const int64_t hidden =
        block.has_experts ? config.experts.chosen * config.experts.width : config.mlp_width;
    const double mlp = (config.gated_mlp() ? 3.0 : 2.0) * static_cast<double>(hidden);
    total += static_cast<double>(config.width) * (2 * queries + 2 * keys + mlp) + 2 * queries * seen;
  }
  return total / config.layers();
}

}  // namespace

std::vector<int> balance_stages(const DecoderConfig& config, int64_t seq_len, const PipelineShape& shape) {
  const double block = block_cost(config, seq_len);
  const auto table = static_cast<double>(config.vocab_size * config.width);
  std::vector<int> counts(shape.stages(), 1);
  std::vector<double> stage_costs(shape.stages(), block);
  // The embedding multiplies nothing, but its gradient and its update pass over the whole table once a step.
  stage_costs.front() += table / 100;
  stage_costs.back() += table;
  std::vector<double> rank_costs(shape.ranks);
  for (int stage = 0; stage < shape.stages(); ++stage) rank_costs[shape.rank_of(stage)] += stage_costs[stage];

  const auto load_of = [&](int stage) {
    return std::pair{rank_costs[shape.rank_of(stage)], stage_costs[stage]};
  };
  for (int placed = shape.stages(); placed < config.layers(); ++placed) {
    int lightest = 0;
    // In a tie the later stage wins, since it holds fewer micro-batches at once.
    for (int stage = 1; stage < shape.stages(); ++stage) {
      if (load_of(stage) <= load_of(lightest)) lightest = stage;
    }
    ++counts[lightest];
    stage_costs[lightest] += block;
    rank_costs[shape.rank_of(lightest)] += block;
  }
  return counts;
}

}  // namespace weft
