#include "model/stage_layers.hpp"

#include <algorithm>

namespace weft::model {

std::vector<int> balance_stages(LayerTraces& traces, int64_t seq_len, const parallel::PipelineShape& shape) {
  if (shape.stages() == 1) return {traces.blocks()};
  // In multiply-adds of the forward pass. Every block counts as the mean one.
  const ModelFlops flops = traces.flops_per_token(seq_len);
  const double block = flops.blocks / 6 / traces.blocks(), table = flops.head / 6;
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
  for (int placed = shape.stages(); placed < traces.blocks(); ++placed) {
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

}  // namespace weft::model
