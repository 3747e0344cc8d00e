#include "engine/router_balance.hpp"

#include <fmt/format.h>

#include <numeric>

namespace weft::engine {

void balance_routers(model::Decoder& decoder, std::span<const double> load, double rate) {
  parallel::ParameterStore& store = decoder.store();
  const model::DecoderConfig& config = decoder.config();
  std::map<std::string, parallel::ParameterId> held;
  for (int i = 0; i < store.buckets().size(); ++i) {
    if (!store.buckets()[i].holds_buffers) continue;
    for (const parallel::ParameterId id : store.buckets()[i].parameters) held[store.spec(id).name] = id;
  }
  for (int layer = 0; layer < config.layers(); ++layer) {
    const model::MoESpec* moe = config.blocks[layer].moe();
    const auto found = moe != nullptr
                           ? held.find(fmt::format("{}.{}.{}", config.names.blocks, layer, moe->choice_bias))
                           : held.end();
    if (found == held.end()) continue;
    const std::span<const double> counts = load.subspan(int64_t{layer} * moe->count, moe->count);
    const double mean = std::reduce(counts.begin(), counts.end()) / moe->count;
    std::vector<float> moves;
    for (const double count : counts)
      moves.push_back(static_cast<float>(count > mean ? -rate : count < mean ? rate : 0));
    const Tensor bias = store.weights().of(found->second), term = store.device().allocate_like(bias);
    store.device().upload(moves.data(), term);
    store.device().bias_dropout_add({.x = term, .y = bias, .addend = bias});
  }
}

}  // namespace weft::engine
