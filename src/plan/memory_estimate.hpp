// A layout's predicted memory, with no ranks and no GPU. See docs/internals/architecture.md.
#pragma once

#include <array>

#include "core/device.hpp"
#include "engine/layout.hpp"
#include "model/config.hpp"

namespace weft::plan {

struct Workload {
  const model::DecoderConfig& model;
  const engine::Layout& layout;  // From `plan_layout`, with `hints_of(device.kind)`.
  int64_t global_batch = 1;
  DeviceModel device;
  int64_t steps = 0;                 // Of the run, if known. The first few each add to the peak.
  int64_t validation_sequences = 0;  // Of a validation between steps, if there is one.
};

// The micro-batches that each rank has in a pass over `sequences`.
inline int64_t micro_batches_of(const engine::Layout& layout, int64_t sequences) {
  return ceil_div(ceil_div(sequences, layout.mesh.dp), layout.micro_batch);
}

// By `MeshAxis`.
constexpr std::array kAxisKeys{"dp", "tp", "sp", "pp", "ep"};
using SentBytes = std::array<int64_t, kAxisKeys.size()>;

struct MemoryEstimate {
  int rank = 0;
  // Predicts peak_memory_mib, if the experts are chosen evenly. It leaves out what the allocator does not
  // hold: on a GPU the context, NCCL's buffers and cuBLAS's workspace.
  int64_t peak_bytes = 0;
  // In use at the fullest moment. The rest of the peak lies between blocks.
  std::array<int64_t, kPurposes> by_purpose{};
  int64_t worst_case_bytes = 0;  // The peak under the most skewed routing; without experts, the peak.
  int64_t save_copy_bytes = 0;   // Host memory that a save in the background takes besides, if there is room.
  int64_t host_bytes = 0;        // What optimizer.offload keeps in host memory.
  SentBytes sent_bytes{};        // By this rank in one step.

  int64_t used_bytes() const;
};

// "weights", "gradients", "optimizer", "activations", "workspace"
const char* purpose_key(Purpose purpose);

// The fullest rank's, from dry runs of the real layers. It takes tens of milliseconds at most sizes.
MemoryEstimate estimate_memory(const Workload& work);
// One rank's.
MemoryEstimate estimate_memory(const Workload& work, int rank);

}  // namespace weft::plan
