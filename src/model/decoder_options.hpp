// How the decoder is laid out on the ranks.
#pragma once

#include <vector>

#include "parallel/pipeline/schedule.hpp"
#include "parallel/tensor/tensor_plan.hpp"

namespace weft::model {

enum class Recompute : uint8_t { none, selective, full };

struct DecoderOptions {
  int64_t seq_len = 0;  // The longest sequence.
  Recompute recompute = Recompute::none;
  parallel::TensorPlan plan;
  bool sequence_parallel = false;  // As in `ParallelContext`.
  parallel::PipelineShape pipeline;
  std::vector<int> stage_layers;  // The blocks in each stage. It may be empty if there is one stage.
  bool is_dry_run = false;        // The device computes nothing, so the host need not fill its tables.
  bool takes_pairs =
      false;  // As DPO does. A `Sequence` is then two documents, each of up to `seq_len` tokens.

  int64_t sample_tokens() const { return takes_pairs ? 2 * seq_len : seq_len; }
};

}  // namespace weft::model
