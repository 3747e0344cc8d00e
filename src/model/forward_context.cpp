#include "model/forward_context.hpp"

#include "parallel/context/ring_attention.hpp"

namespace weft::model {

ForwardContext::ForwardContext(const parallel::ParallelContext& context, const Pass& its_pass,
                               const MicroBatch& its_sequences, const Settings& settings)
    : pass(its_pass),
      sequences(its_sequences),
      batch(context.device, context.mesh, sequences,
            pass.cache != nullptr ? pass.cache->first_position() : 0),
      context_(context),
      settings_(settings),
      attention_(make_attention(context, batch.layout())) {}

Dropout ForwardContext::dropout(float rate, DropoutSite site, int layer) const {
  if (!trains()) return {};
  return {rate, subkey(subkey(pass.dropout_key, layer), static_cast<uint64_t>(site))};
}

Tensor ForwardContext::places_for(const Dropout& dropout) {
  return dropout.rate > 0 ? context_.own_rows(batch.places()) : Tensor{};
}

Tensor ForwardContext::scaled(float factor, const Tensor& x) const {
  if (factor == 1) return x;
  Tensor y = context_.device.allocate_like(x);
  context_.device.scale_add({.x = x, .y = y, .x_scale = factor});
  return y;
}

Tensor ForwardContext::dropped(const Dropout& dropout, const Tensor& x) {
  if (dropout.rate == 0) return x;
  Tensor y = context_.device.allocate_like(x);
  context_.device.bias_dropout_add({.x = x, .y = y, .dropout = dropout, .places = places_for(dropout)});
  return y;
}

}  // namespace weft::model
