#include "plan/layer_sizes.hpp"

#include <algorithm>
#include <numeric>

namespace weft::plan {
namespace {

int64_t dense_size(const model::DecoderConfig& model) {
  const auto dense = std::ranges::find(model.blocks, nullptr, &model::BlockSpec::moe);
  return dense == model.blocks.end() ? 0 : dense->one_mlp().intermediate_size;
}

}  // namespace

LayerWidths::LayerWidths(const model::DecoderConfig& model, const engine::Layout& layout) {
  const int tp = layout.mesh.tp;
  const int head_shards = layout.decoder.plan.splits_heads() ? tp : 1;
  queries = static_cast<double>(model.blocks.front().attention.heads) *
            model.blocks.front().attention.head_dim / head_shards;
  keys_and_values = 2.0 * model.blocks.front().attention.kv_heads * model.blocks.front().attention.head_dim /
                    std::gcd(head_shards, model.blocks.front().attention.kv_heads);
  mlp = static_cast<double>(dense_size(model)) /
        (layout.decoder.plan.mlp_up == parallel::Split::column ? tp : 1);
  expert = static_cast<double>(model.moe() ? model.moe()->expert.intermediate_size : 0) / tp;
  ups = model.blocks.front().one_mlp().gate ? 2 : 1;
}

std::vector<ParameterCount> count_parameters(const model::DecoderConfig& model,
                                             const engine::Layout& layout) {
  const parallel::MeshShape& mesh = layout.mesh;
  const LayerWidths widths(model, layout);
  const auto width = static_cast<double>(model.hidden_size);
  const double attention = width * (2 * widths.queries + widths.keys_and_values) /
                           (layout.decoder.plan.splits_heads() ? 1 : mesh.tp);
  const double mlp = width * (widths.ups + 1) * static_cast<double>(dense_size(model)) / mesh.tp;
  const double experts = width * (widths.ups + 1) * widths.expert * model.experts() / mesh.ep;
  std::vector<ParameterCount> counts(mesh.pp);
  auto block = model.blocks.begin();
  int stage = 0;
  for (const int layers : layout.decoder.stage_layers) {
    const auto sparse =
        static_cast<double>(std::ranges::count_if(block, block + layers, &model::BlockSpec::moe));
    ParameterCount& count = counts[layout.decoder.pipeline.rank_of(stage++)];
    count.dense += layers * attention + (layers - sparse) * mlp + sparse * width * model.experts();
    count.experts += sparse * experts;
    block += layers;
  }
  const double table = width * static_cast<double>(model.vocab_size) / mesh.tp;
  const int last = layout.decoder.pipeline.rank_of(layout.decoder.pipeline.stages() - 1);
  counts[0].dense += table;
  if (!model.tied_head || last != 0) counts[last].dense += table;
  counts[0].largest_table = counts[last].largest_table = table;
  return counts;
}

int expert_shard_size(const parallel::MeshShape& mesh) {
  return std::gcd(mesh.zero_size, mesh.replicas() / mesh.ep);
}

}  // namespace weft::plan
