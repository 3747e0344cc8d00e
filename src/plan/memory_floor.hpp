// A quick lower bound on a layout's memory: one block of each kind is measured, and the schedule composes
// them.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "plan/memory_estimate.hpp"

namespace weft::plan {

// Serves one model, and remembers what it has measured. A bound then takes microseconds.
class MemoryFloor {
 public:
  using ByPurpose = std::array<int64_t, kPurposes>;

  // At most `estimate_memory(work).peak_bytes`, and for a large model not far below it.
  int64_t bytes(const Workload& work);
  std::vector<ByPurpose> by_pipeline_rank(const Workload& work);

 private:
  // What a block holds after its forward pass, or after its input's gradient for those of its weights.
  enum class Held : uint8_t { for_backward, for_weights };

  double bytes_per_token(const Workload& work, bool has_experts, Held held);

  std::map<std::tuple<Held, bool, int, int, bool, parallel::Split, parallel::Split, model::Recompute, DType>,
           double>
      measured_;
};

}  // namespace weft::plan
