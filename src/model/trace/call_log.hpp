// What a counting device and counting groups are asked to do, in order.
#pragma once

#include <variant>
#include <vector>

#include "parallel/mesh.hpp"

namespace weft::model {

struct TracedKernel {
  // The bytes of a pass `on_weights` do not grow with the tokens.
  enum class Kind : uint8_t {
    memory_bound,
    on_weights,
    activation_of_gemm,
    gemm,
    fp8_gemm,
    attention,
    delta_rule
  };
  Kind kind = Kind::memory_bound;
  double flops = 0;  // Attention's are for each key that a query sees.
  double bytes = 0;
  // The sizes of a GEMM, or of each in a group: its tokens, and the sum of 1 / size over the other two.
  double tokens = 0, inverse_widths = 0;
};

struct TracedTransfer {
  // An all-gather or a reduce-scatter is one lap of a ring, and an all-reduce two.
  enum class Pattern : uint8_t { one_lap, two_laps, neighbour, all_to_all };
  Pattern pattern = Pattern::one_lap;
  parallel::GroupRole role;
  int group = 0;  // A group's calls run one after another.
  int ranks = 1;  // The run of the group's ranks within which it stays.
  double sent_bytes = 0;
};

struct TracedWait {
  size_t transfer = 0;  // Its place in the log.
};

using CallLog = std::vector<std::variant<TracedKernel, TracedTransfer, TracedWait>>;

}  // namespace weft::model
