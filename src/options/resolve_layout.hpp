// From a run's settings to its mesh and its decoder's options. Every size rule is checked here, before any
// large allocation.
#pragma once

#include "core/device.hpp"
#include "engine/layout.hpp"
#include "model/trace/layer_traces.hpp"
#include "options/options.hpp"

namespace weft::options {

// Refuses a layout that cannot work, with the values that would. `nodes` has each rank's node. A caller
// with many layouts for one model lends its `traces`.
engine::Layout plan_layout(const Options& options, const model::DecoderConfig& model,
                           const std::vector<int>& nodes, const DeviceHints& hints,
                           model::LayerTraces* traces = nullptr);

Precision parse_precision(std::string_view name);
// Refuses one that the card lacks.
void check_precision(Precision precision, const DeviceModel& device, std::string_view card);
void note_emulated_fp8(Precision precision, const DeviceModel& device, std::string_view name);

// RoPE positions go on without end, but a model has learnt, and is served with, only so many.
void warn_of_long_sequences(int64_t seq_len, const model::DecoderConfig& model);

}  // namespace weft::options
