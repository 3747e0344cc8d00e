#include "model/flops.hpp"

#include <algorithm>

namespace weft::model {

double multiplies_per_block(const DecoderConfig& config, int64_t seq_len) {
  double total = 0;
  for (const BlockSpec& block : config.blocks) {
    const AttentionSpec& attention = block.attention;
    const double queries = static_cast<double>(attention.heads) * attention.head_dim;
    const double keys = static_cast<double>(attention.kv_heads) * attention.head_dim;
    const auto seen = static_cast<double>(
        attention.sliding_window > 0 ? std::min(attention.sliding_window, seq_len / 2) : seq_len / 2);
    const int64_t hidden =
        (block.moe() != nullptr ? block.moe()->top_k : 1) * block.one_mlp().intermediate_size;
    const double mlp = (block.one_mlp().gate ? 3.0 : 2.0) * static_cast<double>(hidden);
    total += static_cast<double>(config.hidden_size) * (2 * queries + 2 * keys + mlp) + 2 * queries * seen;
  }
  return total / config.layers();
}

double model_flops_per_token(const DecoderConfig& config, int64_t seq_len) {
  const auto head = static_cast<double>(config.vocab_size * config.hidden_size);
  return 6 * (config.layers() * multiplies_per_block(config, seq_len) + head);
}

}  // namespace weft::model
