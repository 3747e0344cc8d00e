// Sampling text from a model, on one rank.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/device.hpp"
#include "train/model_source.hpp"

namespace weft {

struct Sampling {
  int64_t max_tokens = 0;
  double temperature = 1;  // 0 is greedy.
  uint64_t seed = 0;
};

// Gives `emit` the continuation a token at a time, until an end token or the limit.
void generate(Device& device, const ModelSource& model, std::string_view prompt, const Sampling& sampling,
              const std::function<void(std::string_view)>& emit);

}  // namespace weft
