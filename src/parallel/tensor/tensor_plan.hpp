// A tensor-parallel plan: a table of how each kind of weight is split.
#pragma once

#include <string_view>

#include "base/assert.hpp"
#include "parallel/zero/parameter.hpp"

namespace weft::parallel {

// After Shoeybi et al., "Megatron-LM", 2019. A column layer and then a row layer need one sum between them.
enum class Split : uint8_t {
  none,
  column,    // By output features, which stay split. The input is replicated, or sequence-parallel.
  row,       // By input features, which come split. The output is replicated, or sequence-parallel.
  gathered,  // A column layer that gathers its output features.
  sliced,    // A row layer that takes its own features from a whole input.
};

// The default splits nothing.
struct TensorPlan {
  Axis token_table = Axis::none;  // [vocabulary, hidden]. The head follows it.
  Axis position_table = Axis::none;
  Split qkv = Split::none;
  Split attention_out = Split::none;
  Split mlp_up = Split::none;
  Split mlp_down = Split::none;

  bool splits_heads() const { return qkv == Split::column; }
};

inline TensorPlan tensor_plan_named(std::string_view name) {
  using enum Split;
  if (name == "column") return {Axis::cols, Axis::cols, gathered, gathered, gathered, gathered};
  if (name == "row") return {Axis::rows, Axis::rows, sliced, sliced, sliced, sliced};
  if (name == "mixed") return {Axis::cols, Axis::cols, gathered, gathered, column, row};
  WEFT_ASSERT(name == "megatron");
  return {Axis::rows, Axis::none, column, row, column, row};
}

}  // namespace weft::parallel
