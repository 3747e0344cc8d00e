#include "model/context.hpp"

namespace weft::model {

Dropout Context::dropout(DropoutSite site, int layer, parallel::Mode mode) const {
  if (mode == parallel::Mode::evaluate) return {};
  float rate = config.residual_dropout;
  if (site == DropoutSite::embedding) rate = config.embedding_dropout;
  if (site == DropoutSite::attention) rate = config.attention_dropout;
  return {rate, subkey(subkey(pass.dropout_key, layer), static_cast<uint64_t>(site))};
}

parallel::Epilogue Context::residual_epilogue(int micro_batch, const Dropout& dropout,
                                              const Tensor& residual) {
  return {.dropout = dropout,
          .places = dropout.rate > 0 ? own_rows(batches[micro_batch].places()) : Tensor{},
          .residual = residual};
}

Tensor Context::dropped(int micro_batch, const Dropout& dropout, const Tensor& x) {
  if (dropout.rate == 0) return x;
  Tensor y = device.allocate_like(x);
  device.bias_dropout_add(
      {.x = x, .y = y, .dropout = dropout, .places = own_rows(batches[micro_batch].places())});
  return y;
}

}  // namespace weft::model
