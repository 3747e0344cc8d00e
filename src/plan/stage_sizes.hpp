// What the pipeline's stages hold, from the traces of their layers.
#pragma once

#include <vector>

#include "engine/layout.hpp"
#include "model/trace/layer_traces.hpp"

namespace weft::plan {

// The sum over each stage's layers. A `Cost` has `add(other, times)`.
template <class Cost>
std::vector<Cost> sum_by_stage(const model::LayerTraces& traces, const engine::Layout& layout,
                               const std::vector<Cost>& by_kind) {
  std::vector<Cost> stages(layout.decoder.pipeline.stages());
  for (int stage = 0, block = 0; stage < std::ssize(stages); ++stage) {
    const int end = stages.size() == 1 ? traces.blocks() : block + layout.decoder.stage_layers[stage];
    while (block < end) {
      const int first = block, kind = traces.kind_of(first);
      while (block < end && traces.kind_of(block) == kind) ++block;
      stages[stage].add(by_kind[kind], block - first);
    }
  }
  stages.front().add(by_kind[model::LayerTraces::kEmbedding], 1);
  stages.back().add(by_kind[model::LayerTraces::kHead], 1);
  return stages;
}

std::vector<model::LayerSize> stage_sizes(model::LayerTraces& traces, const engine::Layout& layout);
// The same for each pipeline rank.
std::vector<model::LayerSize> rank_sizes(model::LayerTraces& traces, const engine::Layout& layout);

// The bytes that one trained parameter takes.
struct ParameterBytes {
  // With Muon, these are its matrices'.
  ParameterBytes(const parallel::StoreOptions& store, const DeviceModel& device);

  double weight;
  double gradient;   // As it is summed.
  double updated;    // The master weight and the optimiser's state.
  double optimizer;  // What the device holds of that. In fp32 the weight is its own master.
};

// The replicas among which an expert's state is cut.
int expert_shard_size(const parallel::MeshShape& mesh);

}  // namespace weft::plan
