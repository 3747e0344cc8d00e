// How each kind of device takes memory. The devices go by it, and so does the planner, in any build.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/range.hpp"

namespace weft::inline core {

enum class DeviceKind : uint8_t { cpu, cuda };

constexpr int kFirstFp8Architecture = 89;

// All that a device's use of memory depends on.
struct DeviceModel {
  DeviceKind kind = DeviceKind::cpu;
  int architecture = 0;  // 90 for sm_90.
  int multiprocessors = 0;

  // A CPU emulates it.
  bool has_fp8() const { return kind == DeviceKind::cpu || architecture >= kFirstFp8Architecture; }
};

// Sizes at which a device works well. They are constants, so that no default depends on a timing.
struct DeviceHints {
  int64_t micro_batch_tokens = 0;
  int64_t logits_bytes = 0;  // For one slice of the head.
  int64_t gemm_rows = 1;     // A GEMM wastes no work on multiples of this many rows.
  int exchange_parts = 1;    // The experts' rows travel in so many parts, each beside another's GEMMs.
};

constexpr DeviceHints hints_of(DeviceKind kind) {
  if (kind == DeviceKind::cpu)
    return {.micro_batch_tokens = 2048, .logits_bytes = int64_t{52} << 20, .exchange_parts = 2};
  return {
      .micro_batch_tokens = 8192, .logits_bytes = int64_t{1} << 30, .gemm_rows = 256, .exchange_parts = 4};
}

constexpr int64_t kGpuPageBytes = int64_t{2} << 20;
constexpr int64_t kGpuLargestSpareBytes = int64_t{512} << 20;

// What a GPU asks the driver for when it lacks `bytes`. Blocks cannot lie across two spans, so spans grow
// with the total, and waste less at their ends.
constexpr int64_t gpu_span_bytes(int64_t bytes, int64_t held_bytes) {
  return round_up(std::max(bytes, std::min(held_bytes / 16, kGpuLargestSpareBytes)), kGpuPageBytes);
}

// The embedding's backward pass sums its sorted tokens in chunks. Each chunk leaves an fp32 row with its id
// for a further pass of the same kind, until one chunk is left.
constexpr int64_t kGpuLookupChunk = 16;

constexpr int64_t gpu_lookup_carries(int64_t tokens) {
  const int64_t chunks = ceil_div(tokens, kGpuLookupChunk);
  return chunks > 1 ? chunks + gpu_lookup_carries(chunks) : 0;
}

}  // namespace weft::inline core
