#include "model/decoder.hpp"

#include <numeric>

#include "base/error.hpp"
#include "model/attention/rope.hpp"
#include "model/block.hpp"
#include "model/embedding.hpp"
#include "model/head.hpp"

namespace weft::model {

void Decoder::open_groups(parallel::Mesh& mesh, const DecoderConfig& config, const DecoderOptions& options) {
  const parallel::PipelineShape& shape = options.pipeline;
  const int tensor_ranks = mesh.shape().tp;
  if (options.sequence_parallel) mesh.connect_tensor_ranks();
  if (options.plan.splits_heads()) mesh.tensor_copies(tensor_ranks / std::gcd(tensor_ranks, config.kv_heads));
  if (config.tied_head && shape.rank_of(0) != shape.rank_of(shape.stages() - 1)) mesh.pipeline_ends();
  mesh.open_links(shape);
}

Decoder::Decoder(Device& device, parallel::Mesh& mesh, DecoderConfig config, const DecoderOptions& options,
                 const parallel::StoreOptions& store_options)
    : store_(device, mesh, store_options),
      context_{{device, mesh, store_, options.sequence_parallel}, std::move(config), options} {
  const parallel::PipelineShape& shape = options.pipeline;
  std::vector<parallel::Stage> stages;
  parallel::ParameterId token_table = 0;
  for (int stage = 0, block = 0; stage < shape.stages(); ++stage) {
    std::vector<parallel::Layer*> layers;
    const auto unit = [&] { return store_.add_unit(shape.rank_of(stage)); };
    const auto add = [&](std::unique_ptr<parallel::Layer> layer) {
      layers.push_back(layers_.emplace_back(std::move(layer)).get());
    };
    if (stage == 0) {
      auto embedding = std::make_unique<Embedding>(context_, unit());
      token_table = embedding->token_table();
      add(std::move(embedding));
    }
    const int blocks = shape.stages() == 1 ? context_.config.layers() : options.stage_layers[stage];
    for (int i = 0; i < blocks; ++i) add(std::make_unique<Block>(context_, unit(), block++));
    if (stage + 1 == shape.stages()) add(std::make_unique<Head>(context_, unit(), token_table));
    stages.emplace_back(store_, layers, options.recompute == Recompute::full);
  }
  store_.allocate();
  pipeline_ =
      std::make_unique<parallel::Pipeline>(mesh, store_, shape, std::move(stages), [this](int micro_batch) {
        return context_.activation(context_.own_tokens(context_.batches[micro_batch].tokens()).size(),
                                   context_.config.hidden_size);
      });

  if (context_.config.learned_positions()) return;
  context_.rope_table =
      device.allocate(DType::fp32, options.seq_len, context_.config.head_dim, Purpose::workspace);
  device.upload(rope_table(context_.config.rope, options.seq_len).data(), context_.rope_table);
}

void Decoder::begin_pass(const Pass& pass, const std::vector<MicroBatch>& micro_batches) {
  context_.pass = pass;
  for (const MicroBatch& sequences : micro_batches) context_.batches.emplace_back(context_, sequences);
}

RoutingTotals Decoder::train(const Pass& pass, const std::vector<MicroBatch>& micro_batches) {
  begin_pass(pass, micro_batches);
  context_.routing = {.load = std::vector<double>(config().blocks.size() * config().experts.count)};
  pipeline_->train(static_cast<int>(micro_batches.size()));
  context_.batches.clear();
  return std::move(context_.routing);
}

std::vector<Tensor> Decoder::evaluate(const Pass& pass, const std::vector<MicroBatch>& micro_batches) {
  begin_pass(pass, micro_batches);
  std::vector<Tensor> outputs = pipeline_->evaluate(static_cast<int>(micro_batches.size()));
  context_.batches.clear();
  return outputs;
}

Tensor Decoder::extend(KvCache& cache, std::span<const int32_t> ids) {
  WEFT_ASSERT(mesh().shape().ranks() == 1 && cache.tokens() + std::ssize(ids) <= context_.options.seq_len);
  const Sequence sequence{.ids = {ids.begin(), ids.end()}, .targets = std::vector(ids.size(), kIgnoreIndex)};
  context_.pass = {.logits_from = std::ssize(ids) - 1, .cache = &cache};
  context_.batches.emplace_back(context_, MicroBatch{sequence}, cache.tokens());
  cache.extend(std::ssize(ids));
  Tensor logits = pipeline_->evaluate(1).front();
  context_.batches.clear();
  return logits;
}

}  // namespace weft::model
