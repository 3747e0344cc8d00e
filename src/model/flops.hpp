// The arithmetic that a model needs, whatever a kernel spends on it. Causal attention counts as half.
#pragma once

#include "model/config.hpp"

namespace weft::model {

// Multiply-adds for one token in the forward pass of the average block.
double multiplies_per_block(const DecoderConfig& config, int64_t seq_len);

// For the forward and the backward pass, with the head.
double model_flops_per_token(const DecoderConfig& config, int64_t seq_len);

}  // namespace weft::model
