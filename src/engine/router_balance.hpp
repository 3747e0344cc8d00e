// Balancing the experts' load without a loss (Wang et al., 2024), as DeepSeek-V3 was trained.
#pragma once

#include <span>

#include "model/decoder.hpp"

namespace weft::engine {

// Moves each bias of the routers' choice by `rate`: down if its expert had more than the layer's mean load,
// and up if it had less. load: [layers, experts], over all ranks.
void balance_routers(model::Decoder& decoder, std::span<const double> load, double rate);

}  // namespace weft::engine
