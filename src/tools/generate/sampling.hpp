// Choosing the next token from a model's logits.
#pragma once

#include <cstdint>
#include <span>

namespace weft::tools {

// As in `transformers`, the temperature acts first, then top-k, then top-p.
struct Sampling {
  int64_t max_tokens = 0;
  double temperature = 1;  // 0 is greedy.
  int64_t top_k = 0;       // Only this many of the likeliest ids; 0 for all. In a tie the lower id stays.
  double top_p = 1;        // Only the fewest likeliest ids whose probabilities add up to this.
  uint64_t seed = 0;
};

// The draw is a function of the seed and of `number`, the count of tokens made so far.
int32_t sample_token(std::span<const float> logits, const Sampling& sampling, int64_t number);

}  // namespace weft::tools
