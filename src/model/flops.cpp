#include "model/flops.hpp"

#include <algorithm>

namespace weft::model {

double multiplies_per_block(const DecoderConfig& config, int64_t seq_len) {
  const double queries = static_cast<double>(config.heads) * config.head_dim;
  const double keys = static_cast<double>(config.kv_heads) * config.head_dim;
  double total = 0;
  for (const BlockConfig& block : config.blocks) {
    const auto seen = static_cast<double>(
        block.sliding_window > 0 ? std::min(block.sliding_window, seq_len / 2) : seq_len / 2);
    const int64_t hidden = block.has_experts ? config.experts.top_k * config.experts.intermediate_size
                                             : config.intermediate_size;
    const double mlp = (config.gated_mlp() ? 3.0 : 2.0) * static_cast<double>(hidden);
    total += static_cast<double>(config.hidden_size) * (2 * queries + 2 * keys + mlp) + 2 * queries * seen;
  }
  return total / config.layers();
}

double model_flops_per_token(const DecoderConfig& config, int64_t seq_len) {
  const auto head = static_cast<double>(config.vocab_size * config.hidden_size);
  return 6 * (config.layers() * multiplies_per_block(config, seq_len) + head);
}

}  // namespace weft::model
