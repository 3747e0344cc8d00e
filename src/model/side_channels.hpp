// Tensors that reach a later block beside the residual stream: keys and values that are lent, and per-layer
// inputs.
#pragma once

#include <compare>
#include <map>

#include "core/device.hpp"

namespace weft::model {

struct SideChannel {
  enum class Kind : uint8_t { keys, values, layer_input };

  Kind kind = Kind::keys;
  int block = 0;  // The one that lends the keys and values, or that takes the input.

  auto operator<=>(const SideChannel&) const = default;
};

// Those of one micro-batch, while a stage works on it.
struct SideChannels {
  std::map<SideChannel, Tensor> values, gradients;

  // It keeps the first term, and adds the later ones to that.
  void add_gradient(Device& device, SideChannel channel, const Tensor& term) {
    if (const auto [sum, is_first] = gradients.try_emplace(channel, term); !is_first)
      device.bias_dropout_add({.x = term, .y = sum->second, .addend = sum->second});
  }

  // Writes or adds its gradient to `to`. One that no block has added to is zero.
  void take_gradient(Device& device, SideChannel channel, const Tensor& to, bool adds = false) {
    if (const auto entry = gradients.extract(channel)) {
      device.bias_dropout_add({.x = entry.mapped(), .y = to, .addend = adds ? to : Tensor{}});
    } else if (!adds) {
      device.zero(to);
    }
  }
};

}  // namespace weft::model
