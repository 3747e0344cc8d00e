// From a run's settings to its mesh and its decoder's options. Every size rule is checked here, before any
// large allocation.
#pragma once

#include "core/device.hpp"
#include "model/context.hpp"
#include "train/settings/options.hpp"

namespace weft {

struct Layout {
  MeshShape mesh;
  StoreOptions store;
  DecoderOptions decoder;
  int64_t micro_batch = 1;
  bool traces = false;
};

// Refuses a layout that cannot work, with the values that would. `nodes` has each rank's node.
Layout plan_layout(const Options& options, const DecoderConfig& model, const std::vector<int>& nodes,
                   const DeviceHints& hints);

// "dp=4 tp=2", leaving out the axes of size 1.
std::string describe(const Layout& layout);

DType parse_precision(std::string_view name);

// Rotary positions go on without end, but a model has learnt, and is served with, only so many.
void warn_of_long_windows(int64_t seq_len, const DecoderConfig& model);

}  // namespace weft
