#include "model/decoder.hpp"

#include "base/assert.hpp"
#include "model/attention/attention_core.hpp"
#include "model/attention/rope.hpp"
#include "model/block.hpp"
#include "model/embedding.hpp"
#include "model/head/lm_head.hpp"
#include "model/moe/aux_loss.hpp"
#include "model/stage_edge.hpp"

namespace weft::model {

void Decoder::open_groups(parallel::Mesh& mesh, const DecoderConfig& config, const DecoderOptions& options) {
  const parallel::PipelineShape& shape = options.pipeline;
  const int tensor_ranks = mesh.shape().tp;
  if (options.sequence_parallel) mesh.connect_tensor_ranks();
  for (const BlockSpec& block : config.blocks) {
    if (block.delta_net) mesh.connect_context_ranks();
    if (options.plan.splits_heads() && !block.delta_net)
      mesh.tensor_copies(tensor_ranks / HeadShare(block.attention, options.plan, tensor_ranks, 0).kv_shards);
  }
  if (config.tied_head && shape.rank_of(0) != shape.rank_of(shape.stages() - 1)) mesh.pipeline_ends();
  mesh.open_links(shape);
}

Decoder::Decoder(Device& device, parallel::Mesh& mesh, DecoderConfig config, const DecoderOptions& options,
                 const parallel::StoreOptions& store_options, Device* host)
    : config_(std::move(config)),
      options_(options),
      store_(device, mesh, config_.tuning.applied_to(store_options), host),
      context_{device, mesh, store_, options.sequence_parallel, options.plan} {
  const parallel::PipelineShape& shape = options.pipeline;
  std::vector<parallel::Stage> stages;
  parallel::ParameterId token_table = 0;
  std::vector<BlockBoundary> entries;
  const bool has_side_channels = std::ranges::any_of(
      config_.blocks, [](const BlockSpec& block) { return block.layer_input || block.attention.lends_kv; });
  for (int stage = 0, block = 0; stage < shape.stages(); ++stage) {
    std::vector<parallel::Layer*> layers;
    const auto unit = [&] { return store_.add_unit(shape.rank_of(stage)); };
    const auto add = [&](std::unique_ptr<parallel::Layer> layer) {
      layers.push_back(layers_.emplace_back(std::move(layer)).get());
    };
    const auto add_edge = [&](const BlockBoundary& boundary, StageEdge::Side side) {
      if (has_side_channels)
        add(std::make_unique<StageEdge>(context_, boundary, side, unit(), micro_batches_));
    };
    // As after the last block, nothing crosses before the embedding.
    add_edge(entries.emplace_back(context_, config_, stage > 0 ? block : config_.layers()),
             StageEdge::Side::entry);
    if (stage == 0) {
      auto embedding = std::make_unique<Embedding>(context_, config_, unit(), micro_batches_);
      token_table = embedding->token_table();
      add(std::move(embedding));
    }
    const int blocks = shape.stages() == 1 ? config_.layers() : options.stage_layers[stage];
    // Declaring the other ranks' experts would be a large part of a dry run, which needs them only to know
    // which layers have a backward pass.
    const bool declares =
        !options.is_dry_run || shape.rank_of(stage) == mesh.place().pp || config_.tuning.freezes_any();
    for (int i = 0; declares && i < blocks; ++i)
      add(std::make_unique<Block>(BlockPlace{context_, config_, unit(), block + i}, micro_batches_));
    block += blocks;
    add_edge({context_, config_, block}, StageEdge::Side::exit);
    if (stage + 1 == shape.stages())
      add(std::make_unique<LmHead>(context_, config_, unit(), micro_batches_, token_table,
                                   shape.splits_backward() && !store_options.exact));
    stages.emplace_back(store_, layers, options.recompute == Recompute::full);
  }
  store_.allocate();
  const parallel::UnitId first_trained = store_.first_trained_unit();
  for (const auto& layer : layers_)
    layer->is_inert = layer->unit() < first_trained && dynamic_cast<const StageEdge*>(layer.get()) == nullptr;
  pipeline_ = std::make_unique<parallel::Pipeline>(
      mesh, store_, shape, std::move(stages), [this, entries](int stage, int micro_batch) {
        return entries[stage].allocate(micro_batches_[micro_batch].batch.tokens());
      });

  for (const RopeConfig& rope : config_.ropes)
    rope_tables_.push_back(rope_table(device, rope, options.seq_len, !options.is_dry_run));
}

parallel::Metrics::Fields Decoder::metrics() const { return AuxLoss::metrics(config_); }

void Decoder::run(const Pass& pass, const std::vector<MicroBatch>& micro_batches, bool trains) {
  const ForwardContext::Settings settings{
      .trains = trains, .recompute = options_.recompute, .rope_tables = rope_tables_};
  for (const MicroBatch& sequences : micro_batches)
    micro_batches_.emplace_back(context_, pass, sequences, settings);
  const auto count = static_cast<int>(micro_batches.size());
  trains ? pipeline_->train(count) : pipeline_->evaluate(count);
  micro_batches_.clear();
}

Tensor Decoder::extend(KvCache& cache, std::span<const int32_t> ids) {
  WEFT_ASSERT(mesh().shape().ranks() == 1 && cache.tokens() + std::ssize(ids) <= options_.seq_len);
  const Sequence sequence{.ids = {ids.begin(), ids.end()}, .targets = std::vector(ids.size(), kIgnoreIndex)};
  KeepLogits last(std::ssize(ids) - 1);
  cache.extend(std::ssize(ids));
  evaluate({.objective = &last, .cache = &cache}, {MicroBatch{sequence}});
  return last.kept();
}

}  // namespace weft::model
