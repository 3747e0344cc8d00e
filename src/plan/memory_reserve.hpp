// What a rank needs beside weft's allocator.
#pragma once

#include "plan/cluster.hpp"

namespace weft::plan {

constexpr int64_t kCudaContextBytes = int64_t{768} << 20;

// On a GPU: the CUDA context, cuBLASLt's workspace, and NCCL's buffers on the rank that has the most.
int64_t reserve_bytes(const Cluster& cluster, const model::DecoderConfig& model,
                      const engine::Layout& layout);

}  // namespace weft::plan
