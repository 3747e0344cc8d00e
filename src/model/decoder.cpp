#include "model/decoder.hpp"

#include "model/block.hpp"
#include "model/embedding.hpp"
#include "model/head.hpp"
#include "model/rope.hpp"

namespace weft {

Decoder::Decoder(Device& device, Mesh& mesh, DecoderConfig config, const DecoderOptions& options,
                 const StoreOptions& store_options)
    : store_(device, mesh, store_options),
      context_{{device, mesh, store_, options.splits_tokens}, std::move(config), options} {
  auto embedding = std::make_unique<Embedding>(context_, store_.add_unit(0));
  const ParameterId token_table = embedding->token_table();
  layers_.push_back(std::move(embedding));
  for (int layer = 0; layer < context_.config.layers(); ++layer) {
    layers_.push_back(std::make_unique<Block>(context_, store_.add_unit(0), layer));
  }
  layers_.push_back(std::make_unique<Head>(context_, store_.add_unit(0), token_table));
  store_.allocate();

  std::vector<Layer*> layers;
  layers.reserve(layers_.size());
  for (const auto& layer : layers_) layers.push_back(layer.get());
  pipeline_ = std::make_unique<Pipeline>(store_, Stage(store_, layers, options.recompute == Recompute::full));

  if (context_.config.learned_positions()) return;
  context_.rotary_table =
      device.allocate(DType::fp32, options.seq_len, context_.config.head_dim, Purpose::workspace);
  device.upload(rotary_table(context_.config.rotary, options.seq_len).data(), context_.rotary_table);
}

void Decoder::begin_pass(const Pass& pass, const std::vector<MicroBatch>& micro_batches) {
  context_.pass = pass;
  for (const MicroBatch& windows : micro_batches) context_.batches.emplace_back(context_.device, windows);
}

void Decoder::train(const Pass& pass, const std::vector<MicroBatch>& micro_batches) {
  begin_pass(pass, micro_batches);
  pipeline_->train(static_cast<int>(micro_batches.size()));
  context_.batches.clear();
}

std::vector<Tensor> Decoder::evaluate(const Pass& pass, const std::vector<MicroBatch>& micro_batches) {
  begin_pass(pass, micro_batches);
  std::vector<Tensor> outputs = pipeline_->evaluate(static_cast<int>(micro_batches.size()));
  context_.batches.clear();
  return outputs;
}

}  // namespace weft
