#include "plan/stage_sizes.hpp"

#include <numeric>

namespace weft::plan {

std::vector<model::LayerSize> stage_sizes(model::LayerTraces& traces, const engine::Layout& layout) {
  // A ring changes nothing that a layer holds for a token.
  const std::vector<model::LayerTrace>& layers =
      traces.on({.tp = layout.mesh.tp, .ep = layout.mesh.ep}, layout.decoder, layout.store);
  std::vector<model::LayerSize> kinds;
  kinds.reserve(layers.size());
  for (const model::LayerTrace& layer : layers) kinds.push_back(layer.size);
  // A tied head on another rank has a copy of the table.
  constexpr int kHead = model::LayerTraces::kHead;
  const parallel::PipelineShape& shape = layout.decoder.pipeline;
  if (shape.rank_of(shape.stages() - 1) != 0) kinds[kHead].dense += layers[kHead].shared_parameters;
  return sum_by_stage(traces, layout, kinds);
}

std::vector<model::LayerSize> rank_sizes(model::LayerTraces& traces, const engine::Layout& layout) {
  std::vector<model::LayerSize> ranks(layout.mesh.pp);
  int stage = 0;
  for (const model::LayerSize& size : stage_sizes(traces, layout))
    ranks[layout.decoder.pipeline.rank_of(stage++)].add(size);
  return ranks;
}

ParameterBytes::ParameterBytes(const parallel::StoreOptions& store, const DeviceModel& device)
    : weight(static_cast<double>(size_of(store.compute_type))),
      gradient(static_cast<double>(size_of(store.exact ? DType::i64 : DType::fp32))),
      updated((store.muon ? 2.0 : 3.0) * size_of(DType::fp32)),
      optimizer(store.offloads_from(device) ? 0
                                            : updated - (store.compute_type == DType::fp32 ? weight : 0)) {}

int expert_shard_size(const parallel::MeshShape& mesh) {
  return std::gcd(mesh.zero_size, mesh.replicas() / mesh.ep);
}

}  // namespace weft::plan
